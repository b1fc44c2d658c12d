//! The store embeds the migrations, and cargo would not notice a new one.

fn main() {
    println!("cargo::rerun-if-changed=migrations");
}
