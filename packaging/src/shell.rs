//! Quoting for the scripts that we write.

/// One word of a POSIX shell. A line break is followed by quotes, so no line of it can read as a
/// directive of the spec that holds the script.
pub fn quote(text: &str) -> String {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./=:,+@".contains(c)) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''").replace('\n', "\n''"))
}

pub fn words(list: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    list.into_iter().map(|word| quote(word.as_ref())).collect::<Vec<_>>().join(" ")
}

/// Whether `text` can name a variable.
pub fn is_identifier(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_ascii_digit())
        && !text.is_empty()
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
