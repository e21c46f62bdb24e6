//! Which files make up each script. A file uses only what those before it define.

use crate::script::{Script, script};

/// A script on a queue that exists.
macro_rules! on_queue {
    ($(first $shortcut:literal,)? [$($file:literal),+]) => {
        script!(
            "limits.lua", $($shortcut,)? "../apply.lua", "../memory.lua", "queue.lua", "packs.lua",
            "groups.lua", $($file),+
        )
    };
}

/// A script that takes or ends leases.
macro_rules! on_leases {
    ($($file:literal),+) => {
        on_queue!(["prepare.lua", "tail.lua", "records.lua", "shares.lua", "loosen.lua", $($file),+])
    };
}

pub(super) static CREATE: Script = script!("create.lua");
pub(super) static MIGRATE: Script = on_queue!(["migrate.lua"]);
pub(super) static ADMIN: Script = on_queue!(["records.lua", "shares.lua", "peek.lua", "admin.lua"]);
pub(super) static SEND: Script =
    on_queue!(first "append.lua", ["prepare.lua", "tail.lua", "store.lua", "send.lua"]);
pub(super) static RECEIVE: Script =
    on_leases!("expiry.lua", "take.lua", "take_due.lua", "take_groups.lua", "receive.lua");
pub(super) static PICK: Script = on_leases!("expiry.lua", "pick.lua");
pub(super) static SETTLE: Script = on_leases!("store.lua", "settle_shares.lua", "settle.lua");
