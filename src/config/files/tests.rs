use std::os::unix::fs::PermissionsExt;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn read(text: &str) -> Value {
    yaml::parse("f", text).unwrap().to_json()
}

fn faults(text: &str) -> Vec<String> {
    yaml::parse("f", text).unwrap_err().problems.into_iter().map(|problem| problem.message).collect()
}

#[test]
fn scalars_get_the_types_that_ansible_gives() {
    let text = "a: [yes, No, ON, y, n, 'no', 3, '3', 4.10, 007, ~, '', !!str 5, !unsafe true]";
    assert_eq!(
        read(text),
        json!({"a": [true, false, true, "y", "n", "no", 3, "3", "4.10", "007", null, "", "5", "true"]})
    );
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_sources_over_later() {
    let text = "one: &one {a: 1, b: 1}\ntwo: &two {b: 2, c: 2}\nboth:\n  <<: [*one, *two]\n  a: 3\n";
    assert_eq!(read(text)["both"], json!({"a": 3, "b": 1, "c": 2}));
}

#[test]
fn markers_around_one_document_are_fine_and_a_second_document_is_not() {
    assert_eq!(read("%YAML 1.1\n---\na: 1\n...\n---\n"), json!({"a": 1}));
    assert_eq!(faults("a: 1\n---\nb: 2\n"), ["f:3: a second YAML document starts here"]);
}

#[test]
fn every_duplicate_and_tab_is_reported_with_its_line() {
    let expected = [
        "f:2: duplicate key \"a\", first given on line 1",
        "f:5: a tab is used for indentation",
        "f:6: a tab is used for indentation",
    ];
    assert_eq!(faults("a: 1\na: 2\nb:\n  c: 1\n\td: 1\n\te: 1\n"), expected);
}

#[test]
fn what_pasting_leaves_behind_is_named() {
    let invisible = ["f:3: this line has a no-break or zero-width space"];
    assert_eq!(faults("a:\n  b: 1\n\u{a0}\u{a0}c: 2\n"), invisible);
    assert_eq!(faults("a: 1\nb: 1\nc:\u{a0}2\nd: 1\n"), invisible);
    assert_eq!(faults("```yaml\na: 1\n```\n")[0], "f:1: a Markdown code fence is not YAML");
}

#[test]
fn messages_never_quote_a_value() {
    for text in [
        "password: *hunter2",
        "password: @hunter2",
        "password: 'hunter2",
        "password: hunter2: x",
        "password: \"\\hunter2\"",
    ] {
        let message = faults(text).join("\n");
        assert!(message.starts_with("f:1: ") && !message.contains("unter2") && !message.contains('@'), "{message}");
    }
}

#[test]
fn aliases_cannot_grow_past_the_limits() {
    let level = |n: usize, item: &str, count: usize| format!("l{n}: &l{n} [{}]\n", vec![item; count].join(","));
    let wide: String = (1..10).map(|n| level(n, &format!("*l{}", n - 1), 10)).collect();
    assert!(faults(&format!("l0: &l0 x\n{wide}"))[0].contains("more values than the limit"));
    let deep: String = (1..100).map(|n| level(n, &format!("*l{}", n - 1), 1)).collect();
    assert!(faults(&format!("l0: &l0 x\n{deep}"))[0].contains("nested deeper than the limit"));
    assert_eq!(faults("a: &a [*a]"), ["f:1: an alias refers to the value that holds it"]);
}

#[test]
fn an_old_accent_passes_only_in_a_comment() {
    assert_eq!(read(&decode("f", b"# caf\xe9\na: 1 # r\xe9seau\n").unwrap()), json!({"a": 1}));
    assert_eq!(faults(&decode("f", b"a: 1\nb: 'x # caf\xe9'\n").unwrap()), ["f:2: this is not UTF-8 text"]);
    assert_eq!(faults(&decode("f", b"a: |\n  # caf\xe9\n").unwrap()), ["f:1: this is not UTF-8 text"]);
    assert_eq!(decode("f", b"a\0:\0").unwrap_err().to_string(), "f:1: this is not UTF-8 text");
}

#[test]
fn json_faults_name_the_line_and_the_cause() {
    let fault = |text| json::parse("f", text).unwrap_err().to_string();
    assert_eq!(fault("{\n\"a\": \"secr"), "f:2: the file is truncated: its JSON stops after 12 bytes");
    assert_eq!(fault("{\"a\": 1,\n\"a\": 2}"), "f:2: invalid JSON at column 3: duplicate key \"a\"");
    assert_eq!(fault(" "), "f:1: the file is empty");
}

#[test]
fn backups_are_private_and_never_replace_one_another() {
    let dir = tempfile::tempdir().unwrap();
    for content in ["first", "second", "first"] {
        back_up(&dir.path().join("f.orig"), content.as_bytes()).unwrap();
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 2);
    assert_eq!(read_text(&dir.path().join("f.orig")).unwrap(), "first");
    assert_eq!(read_text(&dir.path().join("f.orig.2")).unwrap(), "second");
    assert_eq!(dir.path().join("f.orig").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || {
        prop_oneof![
            "[^\u{fffd}\x00\n]{0,8}",
            "[a-z0-9 \n:#'\"\\\\,.-]{0,12}",
            "yes|no|null|~|1e3|010|<<|10\\.0\\.0\\.1"
        ]
    };
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 30, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn written_yaml_reads_back_the_same(value in any_json()) {
        let node = yaml::Node::from_json(1, &value);
        prop_assert_eq!(&read(&yaml::to_text(&node)), &value);
        prop_assert_eq!(&read(&yaml::to_line(&node)), &value);
    }

    #[test]
    fn every_encoding_and_line_ending_gives_the_same_text(text in "[a-z][a-zé中😀 \n]{0,30}", ending in "\n|\r\n|\r", mark in "|\u{feff}") {
        let text_as_saved = text.replace('\n', &ending);
        let saved = format!("\u{feff}{text_as_saved}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
        for bytes in [format!("{mark}{text_as_saved}").into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
            prop_assert_eq!(&decode("f", &bytes).unwrap(), &text);
        }
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_line(text in "([a-c1 \t\n:,\\[\\]{}&*!|>'\"#?%-]|<<|---|: |- ){0,40}") {
        for error in [yaml::parse("f", &text).err(), json::parse("f", &text).err()].into_iter().flatten() {
            let has_line = |message: &str| message.split(':').nth(1).is_some_and(|line| line.parse::<usize>().is_ok());
            prop_assert!(!error.problems.is_empty() && error.problems.iter().all(|problem| has_line(&problem.message)));
        }
    }
}
