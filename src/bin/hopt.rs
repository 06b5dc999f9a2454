fn main() -> std::process::ExitCode {
    hopt::cli::main()
}
