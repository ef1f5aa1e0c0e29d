// SPDX-License-Identifier: GPL-2.0

//! What all connections share: the workqueues, the buffer cache, and the list through which device
//! events and the status file reach each of them.

use super::linger;
use crate::{
    ib::{
        ClientRegistration,
        DeviceEvent,
        DeviceHandler,
        DeviceKey, //
    },
    os::{
        self,
        compat::GFP_TRY,
        global::{
            Global,
            Published, //
        },
        log,
        memory::Cache,
        procfs::{
            Directory,
            File,
            Lines,
            Output,
            Reader,
            Readers, //
        },
        work::Queue, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Relaxed, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    }, //
};

/// The default inline threshold: the smallest that holds a 4 KiB READ or WRITE with its headers.
pub(crate) const DEFAULT_INLINE: i32 = 5120;

static REGISTRY: Global<Registry> = Global::new();

/// A mount's transport, a server's connection or a listener.
///
/// The methods must not wait for a peer or an endpoint. Those that write its line may still be
/// called just after it has been removed, and the others run under the registry's lock.
pub(crate) trait Member: Send + Sync + 'static {
    /// Its number from [`Registry::new_id`].
    fn id(&self) -> u64;

    /// Whether it is a mount's transport, whose line is no secret from the mount's users.
    fn is_for_mount(&self) -> bool {
        false
    }

    fn on_device_event(self: ArcBorrow<'_, Self>, device: DeviceKey, event: DeviceEvent);

    /// Has it look again at what it shares with other members.
    fn wake(&self) {}

    /// The inode number of its network namespace.
    fn netns(&self) -> u32;

    /// Writes the member's line of the status file, without the newline.
    fn write_status(&self, output: &Output<'_>);
}

#[pin_data]
pub(crate) struct Registry {
    /// By id.
    #[pin]
    members: Mutex<RBTree<u64, Arc<dyn Member>>>,
    last_id: Atomic<u64>,
    /// Endpoints that have ended, and whose owners have yet to run for the last time.
    lingering: Atomic<i32>,
    is_unloading: AtomicFlag,
    /// For the owners of endpoints, and for listeners.
    pub(crate) owners: Arc<Queue>,
    /// Apart from the owners', which may wait long. Being unbound, it shares its workers with
    /// sunrpc's, so the worker that takes in a reply can go straight on to run its task.
    pub(super) pollers: Arc<Queue>,
    pub(super) urgent_pollers: Arc<Queue>,
    pub(super) cache: Arc<Cache>,
    /// `/proc/fs/rpcrdma`.
    pub(crate) directory: Arc<Directory>,
}

impl Registry {
    pub(crate) fn get() -> Result<Arc<Self>> {
        REGISTRY.get()
    }

    pub(super) fn count_lingering(&self, change: i32) {
        self.lingering.add(change, Relaxed);
    }

    pub(super) fn is_unloading(&self) -> bool {
        self.is_unloading.load(Relaxed)
    }

    /// A number for a member that no other has had.
    pub(crate) fn new_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    /// Keeps `member` until it is removed.
    pub(crate) fn add<M: Member>(&self, member: Arc<M>) -> Result {
        let node = RBTreeNode::new(member.id(), member as Arc<dyn Member>, GFP_TRY)?;
        self.members.lock().insert(node);
        Ok(())
    }

    pub(crate) fn remove<M: Member>(&self, member: &M) {
        self.members.lock().remove(&member.id());
    }

    pub(crate) fn wake_members(&self) {
        self.members
            .lock()
            .values()
            .for_each(|member| member.wake());
    }
}

impl DeviceHandler for Registry {
    fn on_device_event(&self, device: DeviceKey, event: DeviceEvent) {
        if let DeviceEvent::Fatal(name) = event {
            log!(pr_err, "device {name} reported a fatal error");
        }
        for member in self.members.lock().values() {
            member.as_arc_borrow().on_device_event(device, event);
        }
    }
}

/// The members' lines: all of them for root, and those of mounts for anyone.
///
/// The registry's lock is held only to look a member up, so that reading holds up no connect.
struct StatusFile(Arc<Registry>, Readers);

impl StatusFile {
    fn create(registry: &Arc<Registry>, name: &CStr, readers: Readers) -> Result<File<Self>> {
        let contents = Arc::new(Self(registry.clone(), readers), GFP_KERNEL)?;
        File::of_lines(&registry.directory, name, readers, contents)
    }
}

impl Lines for StatusFile {
    fn seek(&self, _: &Reader, from: u64) -> Option<u64> {
        let members = self.0.members.lock();
        members
            .cursor_lower_bound(&from)
            .map(|found| *found.current().0)
    }

    fn write_line(&self, reader: &Reader, id: u64, output: &Output<'_>) {
        let member = self.0.members.lock().get(&id).cloned();
        let is_shown = |member: &Arc<dyn Member>| {
            (self.1 == Readers::Root || member.is_for_mount())
                && (reader.sees_all || reader.netns == member.netns())
        };
        if let Some(member) = member.filter(is_shown) {
            member.write_status(output);
            writeln!(output);
        }
    }
}

/// Keeps the [`Registry`] in service. When this is dropped, every endpoint must have been ended.
pub(crate) struct Registration {
    _files: [File<StatusFile>; 2],
    _client: ClientRegistration,
    _published: Published<Registry>,
    registry: Arc<Registry>,
}

impl Registration {
    pub(crate) fn new() -> Result<Self> {
        let owners = Queue::new(c"rpcrdma")?;
        let pollers = Queue::new(c"rpcrdma-poll")?;
        let urgent_pollers = Queue::urgent(c"rpcrdma-urgent")?;
        let cache = Arc::new(
            Cache::new(c"rpcrdma_buffer", DEFAULT_INLINE as u32)?,
            GFP_KERNEL,
        )?;
        let directory = Directory::create(c"fs/rpcrdma")?;
        let registry = pin_init!(Registry {
            members <- new_mutex!(RBTree::new()),
            last_id: Atomic::new(0),
            lingering: Atomic::new(0),
            is_unloading: AtomicFlag::new(false),
            owners,
            pollers,
            urgent_pollers,
            cache,
            directory,
        });
        let registry = Arc::pin_init(registry, GFP_KERNEL)?;
        Ok(Self {
            _files: [
                StatusFile::create(&registry, c"connections", Readers::Root)?,
                StatusFile::create(&registry, c"mounts", Readers::Anyone)?,
            ],
            _client: ClientRegistration::new(c"rpcrdma", registry.clone())?,
            _published: REGISTRY.publish(registry.clone())?,
            registry,
        })
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // The first flush waits for the last tear-downs, and the others for the last runs of those
        // that lingered, and for any work that a handler slipped in meanwhile.
        let registry = &self.registry;
        registry.is_unloading.store(true, Relaxed);
        registry.owners.flush();
        while registry.lingering.load(Relaxed) > 0 {
            os::sleep(linger::TICK);
        }
        // A poller's last run may have sent for another, on either queue.
        for _ in 0..2 {
            registry.pollers.flush();
            registry.urgent_pollers.flush();
        }
        registry.owners.flush();
    }
}
