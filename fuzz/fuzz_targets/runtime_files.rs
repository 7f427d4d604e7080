#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let root = tempfile::tempdir().expect("there should be room for a directory");
    busymount::fuzz::runtime_files(root.path(), bytes);
});
