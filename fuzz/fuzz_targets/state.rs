#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| busymount::fuzz::state(bytes));
