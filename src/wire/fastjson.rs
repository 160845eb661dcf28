//! Bodies as fastjson writes them: JSON, except that a key may be a bare number or a whole object.

use serde::de::DeserializeOwned;

use super::malformed;
use crate::error::Result;

/// Servers nest five deep.
pub(crate) const NESTING_MAX: usize = 32;

/// Parses a body. A key that is a number or an object is read as the string of its JSON text.
pub(crate) fn from_slice<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(&quote_keys(body)?).map_err(|why| malformed(format!("bad JSON body: {why}")))
}

fn quote_keys(body: &[u8]) -> Result<Vec<u8>> {
    let mut out = Vec::with_capacity(body.len() + body.len() / 8);
    let mut open = Vec::new();
    let mut expects_key = false;
    // The depth of the object whose bare key is being copied into a string.
    let mut quoting_at = None;
    let (mut in_string, mut escaped) = (false, false);
    for &byte in body {
        if in_string {
            in_string = escaped || byte != b'"';
            escaped = !escaped && byte == b'\\';
        } else if byte.is_ascii_whitespace() {
            if quoting_at.is_some() {
                continue;
            }
        } else {
            if expects_key && quoting_at.is_none() && byte != b'"' && byte != b'}' {
                quoting_at = Some(open.len());
                out.push(b'"');
            }
            match byte {
                b'"' => in_string = true,
                b'{' | b'[' if open.len() == NESTING_MAX => {
                    return Err(malformed(format!("a JSON body is nested deeper than {NESTING_MAX}")));
                }
                b'{' | b'[' => open.push(byte),
                b'}' | b']' => drop(open.pop()),
                b':' if quoting_at == Some(open.len()) => {
                    quoting_at = None;
                    out.push(b'"');
                }
                _ => {}
            }
            expects_key = matches!(byte, b'{' | b',') && open.last() == Some(&b'{');
        }
        if quoting_at.is_some() && matches!(byte, b'"' | b'\\') {
            out.push(b'\\');
        }
        out.push(byte);
    }
    Ok(out)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn bare_numbers_and_objects_become_string_keys() {
        let body = br#"{"a":{0:"x:1", 1 :"y"},"t":{{"b":"q\"{,",
            "id":0}:7,{"id":1}:[1,{}]},"s":"{0:1}"}"#;
        let expected = json!({
            "a": {"0": "x:1", "1": "y"},
            "t": {r#"{"b":"q\"{,","id":0}"#: 7, r#"{"id":1}"#: [1, {}]},
            "s": "{0:1}",
        });
        assert_eq!(from_slice::<Value>(body).unwrap(), expected);
    }

    #[test]
    fn deep_nesting_is_refused_by_name() {
        let error = from_slice::<Value>(&[b'{'; 100_000]).unwrap_err();
        assert!(error.message().contains("nested deeper than 32"), "{error}");
    }
}
