//! Boils an error reply down to one safe line.

use serde_json::Value;

const LONGEST_MESSAGE: usize = 500;
/// Longer than any ID, name or checksum; shorter than any token or user data.
const LONGEST_WORD: usize = 130;

/// How much of an error's body is read: as JSON, which may quote user data, and as a page.
const LONGEST_JSON: usize = 1 << 20;
const LONGEST_PAGE: usize = 16 << 10;

/// The service's own words, and Neutron's or Designate's name for the error.
pub fn explain(body: &[u8]) -> (String, Option<String>) {
    let start = |length: usize| body.get(..length).unwrap_or(body);
    match serde_json::from_slice::<Value>(start(LONGEST_JSON)) {
        Ok(json) => {
            let kind = json.pointer("/NeutronError/type").or(json.get("type")).and_then(Value::as_str);
            // WebOb's template leaves this one tag in JSON. Anything else in angle brackets is part of the message.
            (tidy(&words(&json).unwrap_or_default().replace("<br />", " ")), kind.map(tidy))
        }
        Err(_) => (tidy(&nanohtml2text::html2text(&String::from_utf8_lossy(start(LONGEST_PAGE)))), None),
    }
}

/// Each service wraps its message in an object of its own naming.
fn words(json: &Value) -> Option<&str> {
    match json {
        Value::String(text) => Some(text),
        Value::Array(items) => items.iter().find_map(words),
        Value::Object(fields) => ["message", "faultstring", "detail", "description", "NeutronError", "error"]
            .into_iter()
            .find_map(|key| fields.get(key).and_then(words).filter(|text| !text.is_empty()))
            .or_else(|| fields.values().filter(|value| value.is_object() || value.is_array()).find_map(words)),
        _ => None,
    }
}

/// One line of bounded length, without control characters. Nova quotes a request that it rejects,
/// user data and all, so very long words are left out.
pub fn tidy(text: &str) -> String {
    let words: Vec<&str> = text
        .split(|character: char| character.is_whitespace() || character.is_control())
        .filter(|word| !word.is_empty())
        .map(|word| if word.len() > LONGEST_WORD { "[...]" } else { word })
        .collect();
    let mut line = words.join(" ");
    if line.len() > LONGEST_MESSAGE {
        line.truncate(line.floor_char_boundary(LONGEST_MESSAGE));
        line.push_str("...");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_service_is_understood() {
        for body in [
            r#"{"NeutronError": {"type": "X", "message": "It broke.", "detail": ""}}"#,
            r#"{"badRequest": {"code": 400, "message": "It broke."}}"#,
            r#"{"error": {"code": 401, "title": "Unauthorized", "message": "It broke."}}"#,
            r#"{"faultcode": "Client", "faultstring": "It broke.", "debuginfo": null}"#,
            r#"{"message": "It broke.<br /><br />\n\n", "code": "403 Forbidden"}"#,
            r#"{"code": 400, "errors": {"errors": [{"message": "It broke."}]}}"#,
            "<html><head><title>503</title></head><body><style>p {}</style><h1>It</h1>\nbroke.</body></html>",
            "<!-- a > b --><p>It&#32;broke&period;</p>",
            "It\u{1b}\r\nbroke.",
        ] {
            assert_eq!(explain(body.as_bytes()).0, "It broke.", "{body}");
        }
    }

    #[test]
    fn quoted_user_data_is_left_out() {
        assert_eq!(tidy(&format!("Value: '{}' is too long", "QUJD".repeat(99))), "Value: [...] is too long");
    }
}
