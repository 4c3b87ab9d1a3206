//! Sends the library's calls of `CopyErrorData` to `src/pg/utils/mcxt.rs`, which says why.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg=-Wl,--wrap=CopyErrorData");
}
