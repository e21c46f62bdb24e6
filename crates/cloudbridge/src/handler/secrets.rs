//! Keeps decrypted values out of the text of errors.

use std::collections::HashSet;

/// A shorter word must match whole, or it would be found in most text by chance.
const TELLING: usize = 4;
/// The most of an error that is kept. It bounds the search.
const MAX_TEXT_BYTES: usize = 1000;
const MASK: &str = "[hidden]";

/// The words of decrypted values, in lower case. Words survive quoting, escaping and reformatting.
#[derive(Default)]
pub(crate) struct Secrets(HashSet<String>);

impl Secrets {
    pub(crate) fn add(&mut self, json: &[u8]) {
        let mut add = |text: &str| {
            self.0.extend(pieces(text).filter(|piece| is_word(piece)).map(str::to_lowercase));
        };
        add(&String::from_utf8_lossy(json));
        // The producer may have escaped letters, which the handler then sees unescaped.
        if let Ok(value) = serde_json::from_slice::<serde_json::Value>(json) {
            add(&value.to_string());
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        let mut masked = String::new();
        for piece in pieces(text) {
            if masked.len() + piece.len() > MAX_TEXT_BYTES {
                break;
            }
            let is_secret = is_word(piece) && self.has(&piece.to_lowercase());
            masked.push_str(if is_secret { MASK } else { piece });
        }
        masked
    }

    fn has(&self, word: &str) -> bool {
        let holds = |whole: &str, part: &str| part.len() >= TELLING && whole.contains(part);
        self.0.contains(word) || self.0.iter().any(|it| holds(it, word) || holds(word, it))
    }
}

fn is_word(piece: &str) -> bool {
    piece.starts_with(char::is_alphanumeric)
}

/// Words, and the characters between them. An escape such as `\n` is no part of a word.
fn pieces(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let length = match text.chars().next()? {
            '\\' if text[1..].starts_with(['\\', 'n', 'r', 't']) => 2,
            first if !first.is_alphanumeric() => first.len_utf8(),
            _ => text.find(|c: char| !c.is_alphanumeric()).unwrap_or(text.len()),
        };
        let piece;
        (piece, text) = text.split_at(length);
        Some(piece)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_hidden_however_it_is_quoted_cased_or_cut() {
        let mut secrets = Secrets::default();
        secrets.add(br#"["Zo\u00eb\nLi", "ada@mail.test", 4111222233334444]"#);
        for (text, masked) in [
            (r#"no user "ZOË\nLi""#, r#"no user "[hidden]\n[hidden]""#),
            ("card 4111… or …4444 is invalid", "card [hidden]… or …[hidden] is invalid"),
            ("no route to mail.test for idzoë", "no route to [hidden].[hidden] for [hidden]"),
            ("the limit is 41", "the limit is 41"),
        ] {
            assert_eq!(secrets.mask(text), masked);
        }
    }
}
