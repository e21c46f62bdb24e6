use std::any::{TypeId, type_name};
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use super::discovery::{self, Registration};
use super::handle::Opened;
use super::{ListenerHandle, warnings};
use crate::handler::running::Running;
use crate::handler::{AckMode, Context, Erased, Handler, ListenerSettings, Scope, States};
use crate::queue::consume::listener::{ListenerSpec, QueueListener};
use crate::queue::consume::plan::refuse;
use crate::queue::options::ListenerOptions;
use crate::stream::consume::{Consumer, ConsumerSpec, StreamListener, StreamOptions};
use crate::support::shutdown_signal;
use crate::{Cloud, Error, Result};

/// One queue's name, or several. A name may hold `${key:default}` placeholders.
#[derive(Clone, Debug)]
pub struct Queues(Vec<String>);

impl From<&str> for Queues {
    fn from(name: &str) -> Self {
        [name].into()
    }
}

impl From<&String> for Queues {
    fn from(name: &String) -> Self {
        [name].into()
    }
}

impl From<String> for Queues {
    fn from(name: String) -> Self {
        [name].into()
    }
}

impl<S: Into<String>, const N: usize> From<[S; N]> for Queues {
    fn from(names: [S; N]) -> Self {
        Vec::from(names).into()
    }
}

impl<S: Into<String>> From<Vec<S>> for Queues {
    fn from(names: Vec<S>) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }
}

/// A set of listeners to start together, from [`Cloud::listeners`].
#[must_use = "listeners do nothing until `run` or `start` is awaited"]
pub struct Listeners {
    cloud: Cloud,
    shared: ListenerOptions,
    states: States,
    listeners: Vec<Listener>,
    on_streams: Vec<StreamListener>,
    functions: HashSet<TypeId>,
    /// The first mistake in the set-up, kept for `start` to return.
    mistake: Option<String>,
}

struct Listener {
    queues: Queues,
    options: ListenerOptions,
    handler: Arc<Erased>,
}

impl Listeners {
    pub(crate) fn new(cloud: Cloud) -> Self {
        let ((shared, listeners, on_streams, functions), states) =
            (Default::default(), cloud.states());
        Self { cloud, shared, states, listeners, on_streams, functions, mistake: None }
    }

    /// Provides a value for handlers that take [`State<T>`](crate::listener::State), one for each type.
    pub fn state<T: Clone + Send + Sync + 'static>(mut self, value: T) -> Self {
        self.states.insert(TypeId::of::<T>(), Arc::new(value));
        self
    }

    /// Sets options for all these listeners. They beat `cloud.messaging`, and yield to
    /// `cloud.queues`, `cloud.streams` and a listener's own. Their interceptors come first.
    pub fn defaults(mut self, options: ListenerOptions) -> Self {
        if options.id.is_some() {
            self.mistake.get_or_insert(
                "an id belongs to one listener; remove it from the defaults".to_owned(),
            );
        }
        self.shared = options;
        self
    }

    /// Adds a function or closure as a listener.
    pub fn listen<Args>(
        mut self,
        queues: impl Into<Queues>,
        options: ListenerOptions,
        handler: impl Handler<Args>,
    ) -> Self {
        self.listeners.push(Listener {
            queues: queues.into(),
            options,
            handler: Arc::new(handler.erase()),
        });
        self
    }

    /// Adds a function or closure as a listener on a stream. The name may hold placeholders.
    pub fn listen_to_stream<Args>(
        mut self,
        stream: impl Into<String>,
        options: StreamOptions,
        handler: impl Handler<Args>,
    ) -> Self {
        let handler = Arc::new(handler.erase());
        self.on_streams.push(StreamListener { stream: stream.into(), options, handler });
        self
    }

    /// Adds one function that has [`#[queue_listener]`](crate::queue_listener) or
    /// [`#[stream_listener]`](crate::stream_listener).
    #[expect(clippy::should_implement_trait, reason = "it adds to a set, not two values")]
    pub fn add<F: 'static>(mut self, _function: F) -> Self {
        let mut linked = discovery::linked().into_iter();
        match linked.find(|registration| (registration.function)() == TypeId::of::<F>()) {
            Some(registration) => self.register(registration),
            None => {
                let name = type_name::<F>();
                self.mistake.get_or_insert(format!(
                    "`{name}` has no #[queue_listener]; add that, or use `listen`"
                ));
                self
            }
        }
    }

    /// Adds every function in the program that has either of those attributes.
    ///
    /// A crate that the program never names is not linked; `use that_crate as _;` is enough.
    pub fn discover(mut self) -> Self {
        let linked = discovery::linked();
        if linked.is_empty() {
            self.mistake.get_or_insert(
                "no #[queue_listener] was found; if they are in another crate, \
                 link it with `use that_crate as _;`"
                    .to_owned(),
            );
        }
        linked.iter().for_each(|registration| tracing::info!("discovered {}", registration.path));
        linked.into_iter().fold(self, Self::register)
    }

    /// Checks the set-up, opens every queue and its dead-letter queue, and starts listening in the
    /// background. If anything fails, no listener has received a message.
    pub async fn start(self) -> Result<ListenerHandle> {
        let mut opened = Opened::default();
        if let Err(error) = self.open(&mut opened.listeners).await {
            if let Err(error) = ListenerHandle::new(opened).shutdown().await {
                tracing::warn!("{error:#}");
            }
            return Err(error);
        }
        for listener in &opened.listeners {
            let watched = Arc::downgrade(listener);
            listener.context().probe.watch(move || watched.upgrade()?.health().into_gauges());
        }
        let starting = opened.listeners.iter().filter(|one| one.starts_by_itself());
        starting.for_each(|one| one.lifecycle().resume());
        Ok(ListenerHandle::new(opened))
    }

    /// Listens until SIGTERM or Ctrl-C, and then [shuts down](ListenerHandle::shutdown).
    pub async fn run(self) -> Result<()> {
        self.run_until(shutdown_signal()?).await
    }

    /// Listens until `stop` completes, and then [shuts down](ListenerHandle::shutdown).
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let running = self.start().await?;
        let _if_cancelled = running.stop_on_drop();
        stop.await;
        running.shutdown().await
    }

    /// Listens until the queues are [drained](ListenerHandle::drained), and then shuts down.
    pub async fn run_until_empty(self) -> Result<()> {
        let running = self.start().await?;
        let _if_cancelled = running.stop_on_drop();
        let drained = running.drained().await;
        drained.and(running.shutdown().await)
    }

    fn register(mut self, registration: &Registration) -> Self {
        if self.functions.insert((registration.function)()) {
            (registration.listen)(self)
        } else {
            self
        }
    }

    async fn open(&self, running: &mut Vec<Arc<dyn Running>>) -> Result<()> {
        let ((on_queues, on_streams), mut opened) = (self.specs()?, Vec::new());
        self.warn_of_replaced_retry_keys(&on_queues, &on_streams);
        for spec in on_queues {
            let (id, queue) = (spec.context.listener.clone(), spec.queue.endpoint.clone());
            let listener = QueueListener::open(spec).await.map_err(of_listener(&id))?;
            if let Some(warning) =
                self.cloud.queue_listeners().add(&id, queue, listener.lifecycle().clone())
            {
                tracing::warn!("{warning}");
            }
            running.push(listener.clone());
            opened.push(listener);
        }
        opened.windows(2).try_for_each(|pair| check_same_order(&pair[0], &pair[1]))?;
        for spec in on_streams {
            let id = spec.context.listener.clone();
            running.push(Consumer::open(spec).await.map_err(of_listener(&id))?);
        }
        Ok(())
    }

    /// Finds every mistake that can be found without a broker.
    pub(crate) fn specs(&self) -> Result<(Vec<ListenerSpec>, Vec<ConsumerSpec>)> {
        if let Some(mistake) = &self.mistake {
            return refuse(mistake);
        }
        if self.listeners.is_empty() && self.on_streams.is_empty() {
            return refuse(
                "there are no listeners to start; call `discover`, `add` or `listen` first",
            );
        }
        let (mut ids, mut specs) = (HashSet::new(), Vec::new());
        let mut claim = |id: &str| match ids.insert(id.to_owned()) {
            true => Ok(()),
            false => {
                refuse(format!("two listeners have the id `{id}`; give one of them another `id`"))
            }
        };
        for listener in &self.listeners {
            let queues = listener.queues.0.iter().map(|name| self.cloud.config().expand(name));
            let queues = queues.collect::<Result<Vec<_>>>()?;
            let id = listener.options.id.clone().unwrap_or_else(|| queues.join(","));
            if queues.is_empty() {
                return refuse(format!("listener `{id}` names no queue"));
            }
            claim(&id)?;
            for queue in &queues {
                specs.push(self.spec(listener, &id, queue).map_err(of_listener(&id))?);
            }
        }
        check_same_urns(&specs)?;

        let shared = ListenerOptions { settings: self.shared_settings(), ..self.shared.clone() };
        let mut on_streams = Vec::new();
        for listener in &self.on_streams {
            let (cloud, states) = (&self.cloud, &self.states);
            let stream = cloud.stream(cloud.config().expand(&listener.stream)?);
            let spec = listener.spec(
                stream,
                cloud.config(),
                &shared,
                states,
                cloud.services(),
                cloud.queues(),
            )?;
            let id = &spec.context.listener;
            claim(id)?;
            let checked = self.check(&spec.settings, &listener.handler);
            checked.and_then(|()| spec.check()).map_err(of_listener(id))?;
            on_streams.push(spec);
        }
        Ok((specs, on_streams))
    }

    fn shared_settings(&self) -> ListenerSettings {
        self.shared.settings.or(&self.cloud.settings().listeners)
    }

    /// `queues` and `streams` are what [`specs`](Self::specs) has made of these listeners.
    fn warn_of_replaced_retry_keys(&self, queues: &[ListenerSpec], streams: &[ConsumerSpec]) {
        let (shared, mut all) = (self.shared_settings(), Vec::new());
        let by_listener =
            queues.chunk_by(|one, next| one.context.listener == next.context.listener);
        for (Listener { options, .. }, specs) in self.listeners.iter().zip(by_listener) {
            if let Some(first) = specs.first().filter(|it| it.parts.retry_policy.is_some()) {
                let configured = specs.iter().map(|it| &it.queue.endpoint.settings.listener);
                let layers = configured.chain([&options.settings, &shared]);
                all.extend(warnings::of_replaced_retry_keys(&first.context.listener, layers));
            }
        }
        for (StreamListener { options, .. }, spec) in self.on_streams.iter().zip(streams) {
            if spec.parts.retry_policy.is_some() {
                let stream = self.cloud.stream(&spec.context.queue);
                let layers = [&stream.endpoint.settings.listener, &options.settings, &shared];
                all.extend(warnings::of_replaced_retry_keys(&spec.context.listener, layers));
            }
        }
        all.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    fn check(&self, settings: &ListenerSettings, Erased { needs, .. }: &Erased) -> Result<()> {
        if let Err(wrong) = settings.check() {
            return refuse(format!("{}: expected {}", wrong.key, wrong.expected));
        }
        if let Some((_, name)) = needs.states.iter().find(|(of, _)| !self.states.contains_key(of)) {
            return refuse(format!(
                "the handler takes State<{name}>; give such a value to `Listeners::state`"
            ));
        }
        needs.mistake.as_ref().map_or(Ok(()), refuse)
    }

    fn spec(&self, listener: &Listener, id: &str, name: &str) -> Result<ListenerSpec> {
        let Listener { options, handler, .. } = listener;
        let queue = self.cloud.queue(name);
        let configured = &queue.endpoint.settings;
        let shared = self.shared_settings();
        let settings =
            options.settings.or(&configured.listener.or(&shared)).or(&ListenerSettings::defaults());

        self.check(&settings, handler)?;
        if let Some(argument) = handler.needs.of_record {
            return refuse(format!("the handler takes a `{argument}`, which only a stream gives"));
        }
        if settings.acknowledgement_mode == Some(AckMode::Manual) && !handler.needs.settles {
            return refuse(
                "acknowledgementMode is MANUAL, so the handler must take an `Ack` or a `BatchAck`",
            );
        }
        if handler.needs.envelopes && configured.is_babelqueue() == Some(false) {
            return refuse(format!(
                "the handler takes envelopes, but the format of {name:?} is `plain`; \
                 set it to `babelqueue`"
            ));
        }

        let spec = &queue.endpoint.spec;
        let dead_letter = options
            .dead_letter
            .as_ref()
            .or(configured.dead_letter.as_ref())
            .or(self.shared.dead_letter.as_ref());
        Ok(ListenerSpec {
            context: Context {
                listener: id.to_owned(),
                queue: name.to_owned(),
                services: self.cloud.services().clone(),
                states: self.states.clone(),
                has_envelopes: configured.is_babelqueue().unwrap_or(handler.needs.envelopes),
                scope: Scope::of_queue(id, name, spec),
                probe: queue.endpoint.probe.of_listener(id, None, spec.subscription.clone()),
            },
            dead_letter: dead_letter.cloned(),
            parts: options.parts.over(&self.shared.parts),
            handler: handler.clone(),
            settings,
            queue,
        })
    }
}

fn of_listener(id: &str) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("listener `{id}`"))
}

/// Listeners on one queue compete, so each would get the envelopes that only the other handles.
fn check_same_urns(specs: &[ListenerSpec]) -> Result<()> {
    let mut first_on = HashMap::new();
    for ListenerSpec { context, handler, .. } in specs {
        let (first, urns) =
            *first_on.entry(&context.queue).or_insert((&context.listener, &handler.needs.urns));
        if *urns != handler.needs.urns {
            return refuse(format!(
                "the listeners `{first}` and `{}` take different URNs from the queue {:?}; \
                 put both handlers in one `Router`",
                context.listener, context.queue
            ));
        }
    }
    Ok(())
}

fn check_same_order(one: &QueueListener, other: &QueueListener) -> Result<()> {
    let (first, second) = (one.context(), other.context());
    if first.listener == second.listener && one.is_ordered() != other.is_ordered() {
        return refuse(format!(
            "listener `{}` has the queues {:?} and {:?}, of which only one is ordered; \
                 use two listeners",
            first.listener, first.queue, second.queue
        ));
    }
    Ok(())
}

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.listeners.iter().map(|listener| &listener.queues.0))
            .entries(self.on_streams.iter().map(|listener| &listener.stream))
            .finish()
    }
}
