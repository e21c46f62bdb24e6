//! Where a region's services are.

use cloudbridge_core::Result;

use crate::config::{is_region, wrong};

/// The realms whose domain is `oraclecloud<number>.com`.
const NUMBERED_REALMS: [u8; 15] = [8, 9, 10, 14, 15, 20, 21, 23, 24, 26, 29, 35, 42, 51, 52];

/// What credentials tell of their whereabouts.
#[derive(Clone, Default)]
pub(crate) struct Home {
    pub(crate) region: Option<String>,
    /// The realm's domain, such as `oraclecloud.com`.
    pub(crate) domain: Option<String>,
}

impl Home {
    /// An OCID names its realm: `ocid1.tenancy.oc1..a`.
    pub(crate) fn new(region: Option<&str>, tenancy: Option<&str>) -> Self {
        let realm = tenancy.and_then(|id| id.split('.').nth(2)).unwrap_or("oc1");
        let domain = match realm.strip_prefix("oc").and_then(|number| number.parse().ok()) {
            Some(1) => Some("oraclecloud.com".to_owned()),
            Some(2 | 3) => Some("oraclegovcloud.com".to_owned()),
            Some(4) => Some("oraclegovcloud.uk".to_owned()),
            Some(19) => Some("oraclecloud.eu".to_owned()),
            Some(n) if NUMBERED_REALMS.contains(&n) => Some(format!("oraclecloud{n}.com")),
            _ => None,
        };
        Self { region: region.map(str::to_owned), domain }
    }

    /// The endpoint of `service`, which the setting `key` could have given instead.
    pub(crate) fn endpoint(
        &self,
        service: &str,
        region: Option<&str>,
        key: &str,
    ) -> Result<String> {
        let Some(region) = region.or(self.region.as_deref()).filter(|name| is_region(name)) else {
            return Err(wrong("set cloud.oci.region to a full name, such as us-ashburn-1"));
        };
        let unknown = || wrong(format!("the tenancy's realm is not known; set cloud.oci.{key}"));
        let (region, domain) = (region.to_lowercase(), self.domain.as_ref().ok_or_else(unknown)?);
        Ok(match service {
            "auth" | "objectstorage" => format!("https://{service}.{region}.{domain}"),
            _ => format!("https://{service}.{region}.oci.{domain}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_follows_from_the_region_and_the_realm() {
        let endpoint = |service, realm: &str, region| {
            let home = Home::new(Some("us-home-1"), Some(&format!("ocid1.tenancy.{realm}..a")));
            home.endpoint(service, region, "key").unwrap_or_else(|error| error.to_string())
        };
        for (found, expected) in [
            (endpoint("messaging", "oc1", None), "https://messaging.us-home-1.oci.oraclecloud.com"),
            (endpoint("nosql", "oc19", Some("EU-a-2")), "https://nosql.eu-a-2.oci.oraclecloud.eu"),
            (endpoint("auth", "oc8", None), "https://auth.us-home-1.oraclecloud8.com"),
            (endpoint("objectstorage", "oc1", None), "//objectstorage.us-home-1.oraclecloud.com"),
            (endpoint("nosql", "oc99", None), "realm is not known; set cloud.oci.key"),
            (endpoint("nosql", "oc1", Some("iad")), "a full name, such as us-ashburn-1"),
        ] {
            assert!(found.ends_with(expected), "{found}");
        }
    }
}
