mod alias;

fn main() -> std::process::ExitCode {
    alias::run("hopt-run")
}
