//! Generates the C headers into `OUT_DIR`, and names the shared library.

use std::path::{Path, PathBuf};
use std::{env, fs};

const SONAME: &str = "libullage.so.1";
/// The files of `src/ffi` that make `ullage.h`, in the order of its declarations.
const PARTS: [&str; 19] = [
    "constants",
    "common",
    "config",
    "consumer",
    "control",
    "batch",
    "event",
    "queues",
    "producer",
    "results",
    "transaction",
    "request",
    "hook",
    "table",
    "metrics",
    "reader",
    "admin",
    "on_call",
    "testing",
];

fn main() {
    println!("cargo::rerun-if-changed=src/ffi");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let version = format!(
        "\n#define ULLAGE_VERSION \"{}\"\n#define ULLAGE_VERSION_MAJOR {}\n#define ULLAGE_VERSION_MINOR {}\n\
         #define ULLAGE_VERSION_PATCH {}",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    );
    header("ullage", &PARTS)
        .with_sys_include("stdbool.h")
        .with_sys_include("stddef.h")
        .with_sys_include("stdint.h")
        .with_after_include(version)
        .generate()
        .expect("src/ffi can be parsed")
        .write_to_file(out.join("ullage.h"));
    header("ullage_mock", &["mock"])
        .with_include("ullage.h")
        .generate()
        .expect("src/ffi can be parsed")
        .write_to_file(out.join("ullage_mock.h"));
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        name_shared_library(&out);
    }
}

fn header(name: &str, parts: &[&str]) -> cbindgen::Builder {
    let preamble = fs::read_to_string(format!("src/ffi/{name}.h.in")).expect("the preamble is there");
    let config = cbindgen::Config {
        language: cbindgen::Language::C,
        header: Some(preamble.trim_end().into()),
        include_guard: Some(format!("{}_H", name.to_uppercase())),
        documentation_style: cbindgen::DocumentationStyle::Cxx,
        cpp_compat: true,
        no_includes: true,
        usize_is_size_t: true,
        line_length: 110,
        tab_width: 4,
        ..cbindgen::Config::default()
    };
    let mut builder = cbindgen::Builder::new().with_config(config);
    for part in parts {
        builder = builder.with_src(format!("src/ffi/{part}.rs"));
    }
    // No signature names the rows.
    builder.include_item("ullage_batch_row_t").include_item("ullage_results_row_t")
}

fn name_shared_library(out: &Path) {
    // Cargo would pass `rustc-cdylib-link-arg` on to the shared libraries of crates that depend on this one.
    println!("cargo::rustc-link-arg=-Wl,-soname,{SONAME}");
    // A callback's thread can outlive its handle, so `dlclose` must not unmap the code.
    println!("cargo::rustc-link-arg=-Wl,-z,nodelete");
    // Programs ask the loader for the soname, and cargo makes no file of that name.
    #[cfg(unix)]
    if let Some(profile) = out.ancestors().nth(3) {
        let _ = std::os::unix::fs::symlink("libullage.so", profile.join(SONAME));
    }
}
