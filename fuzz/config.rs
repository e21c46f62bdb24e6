//! A configuration file, with its placeholders and its imports. No input gets to import a file.
#![no_main]

mod runtime;

use cloudbridge::Cloud;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let has_no_file = !text.to_lowercase().contains("file");
    let (template, file) =
        (text.lines().last().unwrap_or_default(), tempfile::NamedTempFile::new());
    let file = file.unwrap();
    std::fs::write(&file, text).unwrap();
    let base = Cloud::builder().set("cloud.provider", "memory").variables([("A", "${a}")]);
    let mut builders = vec![base.clone().set("a", template).set("b", "${a}${A}")];
    builders.push(base.clone().config_file(file.path()).ignore("cloud.config").ignore("spring"));
    builders.extend(
        (has_no_file && !text.contains('$')).then(|| base.set("cloud.config.import", text)),
    );
    for builder in builders {
        match runtime::block_on(builder.build()) {
            Ok(cloud) => drop((cloud.config().settings(), cloud.config().get::<String>("b"))),
            Err(error) => assert!(!format!("{error:#}").is_empty()),
        }
    }
});
