//! Refuses the options of a write that its store would change or ignore.

use cloudbridge_core::object::{Encryption, ObjectCapabilities, WriteOptions};

use crate::{Error, ErrorKind, Result};

pub(super) fn check(options: &WriteOptions, can: ObjectCapabilities) -> Result<()> {
    let is_managed = options.encryption == Some(Encryption::Managed);
    let asked = [
        ("server-side encryption", is_managed && !can.managed_encryption),
        ("encryption keys", options.encryption.is_some() && !is_managed && !can.key_encryption),
        ("storage classes", options.storage_class.is_some() && !can.storage_class),
        ("ACLs", options.acl.is_some() && !can.acl),
        ("tags", !options.tags.is_empty() && !can.tags),
    ];
    if let Some((what, _)) = asked.into_iter().find(|(_, is_lacking)| *is_lacking) {
        let problem = format!("this store has no {what}; write without that option");
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }

    // These travel as HTTP headers, which would change anything else.
    let user = &options.metadata.user;
    let in_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    if let Some(name) = user.keys().find(|name| name.is_empty() || !name.chars().all(in_name)) {
        let problem = format!("the metadata name {name:?} is not of letters, digits, `-` and `_`");
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    let travels = |text: &str| text.trim() == text && text.chars().all(|c| matches!(c, ' '..='~'));
    let standard = options.metadata.headers().map(|(name, value)| (name as &str, value));
    let mut all = standard.chain(user.iter().map(|(name, value)| (&**name, &**value)));
    if let Some((name, _)) = all.find(|(_, value)| !travels(value)) {
        let problem = format!(
            "the value of {name:?} must be printable ASCII with no space at either end; \
             percent-encode it"
        );
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    Ok(())
}
