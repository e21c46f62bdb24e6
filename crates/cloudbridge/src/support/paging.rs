use cloudbridge_core::{Cursor, Page};
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::Result;

/// The items of all pages, fetching each page when the one before is used up.
pub(crate) fn items<'a, T, F>(
    fetch: impl Fn(Option<Cursor>) -> F + Send + 'a,
) -> BoxStream<'a, Result<T>>
where
    T: Send + 'a,
    F: Future<Output = Result<Page<T>>> + Send + 'a,
{
    let pages = stream::try_unfold(Some(None), move |from| {
        let page = from.map(&fetch);
        async move {
            let Some(page) = page else { return Result::Ok(None) };
            let page = page.await?;
            Ok(Some((stream::iter(page.items).map(Ok), page.next.map(Some))))
        }
    });
    pages.try_flatten().boxed()
}
