//! Azure's connection strings. Building a cloud contacts nothing.
#![no_main]

mod runtime;

use cloudbridge::Cloud;

const SECRET: &str = "c2VzYW1lc2VzYW1l";

libfuzzer_sys::fuzz_target!(|text: &str| {
    for (key, name) in
        [("connectionString", "SharedAccessKey"), ("storageConnectionString", "AccountKey")]
    {
        let value = format!("{text};{name}={SECRET}").replace('$', "");
        let builder = Cloud::builder().set(format!("cloud.azure.{key}"), value);
        let shown = match runtime::block_on(builder.build()) {
            Ok(cloud) => format!("{cloud:?} {:?}", cloud.config().settings()),
            Err(error) => format!("{error:#} {error:?}"),
        };
        assert!(!shown.contains(SECRET) || text.contains(SECRET), "{shown}");
    }
});
