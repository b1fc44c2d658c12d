fn main() -> std::process::ExitCode {
    aplomb::main()
}
