fn main() -> std::process::ExitCode {
    hopt::cli::main(hopt::cli::run::main)
}
