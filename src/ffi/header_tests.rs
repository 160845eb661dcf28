//! Makes the C headers from this module, and holds the committed ones to that.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/ffi");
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

static HEADERS: LazyLock<[(&str, String); 2]> = LazyLock::new(|| {
    let version = format!(
        "\n#define ULLAGE_VERSION \"{}\"\n#define ULLAGE_VERSION_MAJOR {}\n#define ULLAGE_VERSION_MINOR {}\n\
         #define ULLAGE_VERSION_PATCH {}",
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    );
    let main = builder("ullage", &PARTS)
        .with_sys_include("stdbool.h")
        .with_sys_include("stddef.h")
        .with_sys_include("stdint.h")
        .with_after_include(version);
    let mock = builder("ullage_mock", &["mock"]).with_include("ullage.h");
    [("ullage.h", text_of(main)), ("ullage_mock.h", text_of(mock))]
});

fn builder(name: &str, parts: &[&str]) -> cbindgen::Builder {
    let preamble = fs::read_to_string(format!("{SOURCES}/{name}.h.in")).expect("the preamble is there");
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
        builder = builder.with_src(format!("{SOURCES}/{part}.rs"));
    }
    // No signature names the rows.
    builder.include_item("ullage_batch_row_t").include_item("ullage_results_row_t")
}

fn text_of(builder: cbindgen::Builder) -> String {
    let mut text = Vec::new();
    builder.generate().expect("src/ffi can be parsed").write(&mut text);
    String::from_utf8(text).unwrap()
}

#[test]
fn the_committed_headers_are_fresh() {
    for (name, generated) in &*HEADERS {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("include").join(name);
        if std::env::var_os("ULLAGE_UPDATE").is_some() {
            fs::write(&path, generated).unwrap();
        }
        let is_fresh = fs::read_to_string(&path).unwrap() == *generated;
        assert!(is_fresh, "include/{name} is stale: run ULLAGE_UPDATE=1 cargo test --lib ffi");
    }
}

#[test]
fn every_function_says_which_threads_may_call_it_and_whether_it_blocks() {
    let declarations = HEADERS.iter().flat_map(|header| header.1.split("\n\n"));
    let functions: Vec<_> =
        declarations.filter(|text| text.ends_with(");") && !text.contains("typedef")).collect();
    assert!(functions.len() > 100);
    for function in functions {
        let rule =
            function.split_once("/// Any thread; ").or(function.split_once("/// One thread at a time; "));
        assert!(
            rule.is_some_and(|rule| rule.1.starts_with("does not block") || rule.1.starts_with("blocks")),
            "{function}"
        );
    }
}
