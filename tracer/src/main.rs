fn main() -> std::process::ExitCode {
    busymount::main()
}
