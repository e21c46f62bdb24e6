//! `${NAME}` and `${NAME:default}`.

/// Deeper than any real file goes, and what ends a placeholder that refers to itself.
const MAX_DEPTH: usize = 16;
/// Placeholders that multiply each other are refused at these, long before they cost anything.
const MAX_LOOKUPS: usize = 1000;
const MAX_BYTES: usize = 1 << 20;
/// What a lookup costs, even of an empty value.
const LOOKUP_BYTES: usize = 64;

/// What a name stands for.
pub(super) enum Found<'a> {
    /// A variable's value, which is never searched for placeholders.
    Literal(&'a str),
    /// Another key's value, which may hold placeholders of its own.
    Template(&'a str),
    /// An imported value, which is as literal as a variable's.
    Secret(&'a [u8]),
}

pub(super) struct Expander<'a, F> {
    lookup: F,
    lookups: usize,
    /// The size of the values that those have found.
    found_bytes: usize,
    /// Every name whose value went into the result.
    pub(super) used: Vec<&'a str>,
    /// The imported values that did.
    pub(super) imported: Vec<String>,
}

impl<'a, F: Fn(&str) -> Option<Found<'a>>> Expander<'a, F> {
    pub(super) fn new(lookup: F) -> Self {
        Self { lookup, lookups: 0, found_bytes: 0, used: Vec::new(), imported: Vec::new() }
    }

    /// The error names a placeholder, never a value.
    pub(super) fn expand(&mut self, template: &'a str) -> Result<String, String> {
        let mut text = String::new();
        self.append(template, 0, &mut text)?;
        Ok(text)
    }

    /// About how many bytes it takes to expand `template`, or to find that this fails.
    pub(super) fn cost_of(mut self, template: &'a str) -> usize {
        // Whoever reads the value gets its error.
        drop(self.expand(template));
        self.found_bytes + self.lookups * LOOKUP_BYTES
    }

    fn append(&mut self, mut rest: &'a str, depth: usize, text: &mut String) -> Result<(), String> {
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('\\') {
                text.extend([before, "${"]);
                rest = after;
                continue;
            }
            text.push_str(before);
            let end = closing_brace(after)
                .ok_or("a `${` has no closing `}`; write `\\${` for those two characters")?;
            let (name, default) = match after[..end].split_once(':') {
                Some((name, default)) => (name.trim(), Some(default)),
                None => (after[..end].trim(), None),
            };

            self.lookups += 1;
            if depth >= MAX_DEPTH {
                return Err(format!(
                    "`${{{name}}}` refers to itself, or nests over {MAX_DEPTH} deep"
                ));
            }
            if self.lookups > MAX_LOOKUPS || self.found_bytes > MAX_BYTES {
                return Err(format!(
                    "expands past {MAX_LOOKUPS} placeholders or {MAX_BYTES} bytes"
                ));
            }
            let found = (self.lookup)(name).inspect(|_| self.used.push(name));
            self.found_bytes += match found {
                Some(Found::Literal(text) | Found::Template(text)) => text.len(),
                Some(Found::Secret(bytes)) => bytes.len(),
                None => 0,
            };
            match found.or(default.map(Found::Template)) {
                Some(Found::Literal(value)) => text.push_str(value),
                Some(Found::Template(value)) => self.append(value, depth + 1, text)?,
                Some(Found::Secret(bytes)) => {
                    let binary = |_| format!("`${{{name}}}` is a secret that is not text");
                    let value = str::from_utf8(bytes).map_err(binary)?;
                    text.push_str(value);
                    self.imported.push(value.to_owned());
                }
                None => {
                    return Err(format!(
                        "`${{{name}}}` is neither an environment variable nor a key; \
                         set it, or give a default as in `${{{name}:value}}`"
                    ));
                }
            }
            rest = &after[end + 1..];
        }
        text.push_str(rest);
        Ok(())
    }
}

fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1_usize;
    text.bytes().position(|byte| {
        match byte {
            b'{' => open += 1,
            b'}' => open -= 1,
            _ => {}
        }
        open == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(template: &str) -> Result<String, String> {
        Expander::new(|name| match name {
            "HOST" => Some(Found::Literal("db")),
            "RAW" => Some(Found::Literal("${HOST}")),
            "url" => Some(Found::Template("pg://${HOST}")),
            "loop" => Some(Found::Template("${loop}")),
            "wide" => Some(Found::Template("${HOST}${HOST}${HOST}${HOST}")),
            _ => None,
        })
        .expand(template)
    }

    #[test]
    fn expands_variables_keys_and_defaults() {
        for (template, expected) in [
            ("${HOST}:${PORT:5432}", "db:5432"),
            ("${url}/x", "pg://db/x"),
            ("${A:${B:http://localhost:1}}", "http://localhost:1"),
            ("${A:}", ""),
            (r#"${A:{"a":1}}"#, r#"{"a":1}"#),
            ("${RAW}", "${HOST}"),
            (r"\${HOST} costs $5", "${HOST} costs $5"),
        ] {
            assert_eq!(expand(template).as_deref(), Ok(expected), "{template}");
        }
    }

    #[test]
    fn names_what_is_wrong() {
        assert!(expand("${NOPE}").unwrap_err().contains("`${NOPE}` is neither"));
        assert!(expand("${HOST").unwrap_err().contains("no closing"));
        assert!(expand("${loop}").unwrap_err().contains("refers to itself"));
        assert!(expand(&"${wide}".repeat(300)).unwrap_err().contains("expands past"));
    }
}
