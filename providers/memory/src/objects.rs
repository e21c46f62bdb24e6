use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::{Arc, Mutex};

use cloudbridge_core::object::{
    Chunk, Commit, Listed, Location, ObjectCapabilities, ObjectDriver, ObjectInfo, Part, Upload,
    WriteOptions,
};
use cloudbridge_core::{Bytes, Cursor, Error, ErrorKind, Page, Result, async_trait, clock, store};

use crate::enter;

/// Every bucket exists.
#[derive(Clone, Default)]
pub(crate) struct MemoryObjects(Arc<Mutex<Buckets>>);

#[derive(Default)]
struct Buckets {
    objects: BTreeMap<(String, String), (ObjectInfo, Bytes)>,
    writes: u64,
}

impl MemoryObjects {
    async fn find(&self, at: &Location) -> Result<(ObjectInfo, Bytes)> {
        let found = enter(&self.0).await.objects.get(&place(at)).cloned();
        found.ok_or_else(|| Error::new(ErrorKind::NotFound, "the object does not exist"))
    }
}

fn place(at: &Location) -> (String, String) {
    (at.bucket.clone(), at.key.clone())
}

#[async_trait]
impl ObjectDriver for MemoryObjects {
    fn capabilities(&self) -> ObjectCapabilities {
        ObjectCapabilities::default()
    }

    async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        Ok(self.find(at).await?.0)
    }

    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>> {
        let (ObjectInfo { size, etag, .. }, body) = self.find(at).await?;
        let bytes = || body.slice(range.start as usize..range.end.min(size) as usize);
        Ok((range.start < size).then(|| Chunk::new(bytes(), size, etag)))
    }

    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit> {
        let mut buckets = enter(&self.0).await;
        let old = buckets.objects.get(&place(at)).map(|(info, _)| info.etag.as_str());
        if !options.precondition.holds_for(old) {
            return Err(Error::new(ErrorKind::Conflict, "the precondition does not hold"));
        }
        buckets.writes += 1;
        let etag = buckets.writes.to_string();
        let mut info = ObjectInfo::new(body.len() as u64, etag.clone(), Some(clock::now()));
        info.metadata = options.metadata.clone();
        buckets.objects.insert(place(at), (info, body));
        Ok(Commit::new(etag, None))
    }

    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>> {
        let (objects, at, options) = (self.clone(), at.clone(), options.clone());
        Ok(Arc::new(MemoryUpload { objects, at, options, parts: Mutex::default() }))
    }

    async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        let mut last = from.map(|cursor| cursor.as_str().to_owned());
        let start = (prefix.bucket.clone(), last.clone().unwrap_or_else(|| prefix.key.clone()));
        let buckets = enter(&self.0).await;
        let entries = buckets
            .objects
            .range((Bound::Included(start), Bound::Unbounded))
            .take_while(|((bucket, key), _)| {
                *bucket == prefix.bucket && key.starts_with(&prefix.key)
            })
            .map(|((_, key), (info, _))| match key[prefix.key.len()..].find('/') {
                Some(slash) if !is_recursive => {
                    Listed::new(key[..=prefix.key.len() + slash].to_owned(), None)
                }
                _ => {
                    let info = ObjectInfo::new(info.size, info.etag.clone(), info.modified);
                    Listed::new(key.clone(), Some(info))
                }
            })
            .filter(|entry| last.replace(entry.key.clone()).as_ref() != Some(&entry.key));
        Ok(store::first_page(entries, |entry| entry.key.len(), |entry| &entry.key))
    }

    async fn delete(&self, at: &Location) -> Result<()> {
        enter(&self.0).await.objects.remove(&place(at));
        Ok(())
    }
}

struct MemoryUpload {
    objects: MemoryObjects,
    at: Location,
    options: WriteOptions,
    parts: Mutex<BTreeMap<u32, Bytes>>,
}

#[async_trait]
impl Upload for MemoryUpload {
    async fn part(&self, part: Part) -> Result<String> {
        enter(&self.parts).await.insert(part.number, part.bytes);
        Ok(String::new())
    }

    async fn finish(&self, _: Vec<String>) -> Result<Commit> {
        let body = Vec::from_iter(enter(&self.parts).await.values().cloned()).concat();
        self.objects.put(&self.at, body.into(), &self.options).await
    }

    async fn abort(&self) -> Result<()> {
        enter(&self.parts).await.clear();
        Ok(())
    }
}
