fn main() -> std::process::ExitCode {
    busymount::cli::main()
}
