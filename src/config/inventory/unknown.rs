//! Tells a misspelling of one of our keys from a variable that some other tool reads.

use super::values::MAX_LIST;

/// To miss one of these leaves the cluster open, so less of a likeness will do.
const GUARDS: [&str; 2] = ["os_api_sources", "os_protected"];

/// The closest of `known` that is worth suggesting.
pub fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = plain(word);
    let allowed = |key: &str| (key.len() / 4).max(1);
    let plausible = known.filter(|key| key.len() <= 64 && key.len().abs_diff(word.len()) <= allowed(key));
    let distances = plausible.take(MAX_LIST).map(|key| (distance(&word, &plain(key)), key));
    distances.min().filter(|&(distance, key)| distance <= allowed(key)).map(|(_, key)| key)
}

/// Whether `word` starts as our keys do, in any case and with any separator.
pub fn looks_ours(word: &str) -> bool {
    plain(word).starts_with("os_")
}

/// Whether `word` is `key` mistyped, rather than a relative such as `os_app_nodes_number` beside `os_cp_nodes_number`.
pub fn is_slip(word: &str, key: &str) -> bool {
    let (word, key) = (plain(word), plain(key));
    let (typed, meant): (Vec<&str>, Vec<&str>) = (word.split('_').collect(), key.split('_').collect());
    let short_word_differs = |(typed, meant): (&&str, &&str)| meant.len() < 5 && strsim::osa_distance(typed, meant) > 1;
    match distance(&word, &key) {
        0 | 1 => true,
        2 => key.len() >= 12 && !(typed.len() == meant.len() && typed.iter().zip(&meant).any(short_word_differs)),
        _ => false,
    }
}

/// As in `os_flavor_worker2` or `os_subnet_2`, which forks have beside the first.
pub fn is_numbered(word: &str, key: &str) -> bool {
    let number = word.strip_prefix(key).map(|rest| rest.trim_start_matches('_'));
    number.is_some_and(|number| number.parse::<u8>().is_ok())
}

/// The guard that `word` resembles or builds on, as `api_sources` and `os_api_source_ranges` do.
pub fn guard_like(word: &str) -> Option<&'static str> {
    let extends = |guard: &&str| plain(word).starts_with(guard.trim_end_matches('s'));
    nearest(word, GUARDS.into_iter()).or_else(|| GUARDS.into_iter().find(extends))
}

fn plain(word: &str) -> String {
    word.to_lowercase().replace(['-', '.', ' '], "_")
}

/// The right words in the wrong order count as one slip.
fn distance(word: &str, key: &str) -> usize {
    let sorted = |text: &str| {
        let mut words: Vec<String> = text.split('_').map(str::to_owned).collect();
        words.sort();
        words
    };
    if word != key && word.len() == key.len() && sorted(word) == sorted(key) {
        1
    } else {
        strsim::osa_distance(word, key)
    }
}
