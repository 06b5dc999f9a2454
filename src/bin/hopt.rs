fn main() {
    let c = melior::Context::new();
    melior::utility::register_all_passes();
    drop(c);
}
