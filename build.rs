//! Names the shared library.

use std::env;

const SONAME: &str = "libullage.so.1";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Cargo would pass `rustc-cdylib-link-arg` on to the shared libraries of crates that depend on this one.
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-link-arg=-Wl,-soname,{SONAME}");
        // A callback's thread can outlive its handle, so `dlclose` must not unmap the code.
        println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
        #[cfg(unix)]
        link_soname();
    }
}

/// Programs ask the loader for the soname, and cargo makes no file of that name.
#[cfg(unix)]
fn link_soname() {
    let out = std::path::PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    if let Some(profile) = out.ancestors().nth(3) {
        let _ = std::os::unix::fs::symlink("libullage.so", profile.join(SONAME));
    }
}
