use crate::support::Folder;

#[test]
fn only_reveal_prints_an_imported_value() {
    let mut folder = Folder::configured(
        "cloud.config.import: file:secrets?prefix=db.\ncloud.sqlite.path: ${db.name}.db\n",
    );
    folder.write("secrets/name", "hunter2\n");
    folder.write("secrets/store", b"\xff\x00");
    folder.variables.insert("RUST_LOG", "trace".to_owned());
    for line in
        ["config show", "--json config show", "config get db.name", "config get cloud", "send q x"]
    {
        let ended = folder.run(line);
        let all = ended.err.clone() + &ended.ok();
        assert!(!all.is_empty() && !all.contains("hunter2"), "{line}: {all}");
    }
    assert!(folder.path().join("hunter2.db").exists());
    assert_eq!(folder.ok("config get db.name --reveal"), "hunter2\n");
    assert_eq!(folder.run("config get db.store --reveal").out, b"\xff\x00");
}
