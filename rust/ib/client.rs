// SPDX-License-Identifier: GPL-2.0

//! Wraps `ib_client`: the machine's RDMA devices, and what happens to them.
//!
//! # Examples
//!
//! ```ignore
//! impl DeviceHandler for Logger {
//!     fn on_device_event(&self, _device: DeviceKey, event: DeviceEvent) {
//!         if let DeviceEvent::Fatal(name) = event {
//!             log!(pr_err, "{name} has crashed");
//!         }
//!     }
//! }
//!
//! let registration = ClientRegistration::new(c"example", logger)?;
//! ```

use super::{
    Device,
    DeviceKey,
    Port, //
};
use crate::os::{
    bindings,
    compat::GFP_TRY,
    global::{
        Global,
        Published, //
    },
    net::Net,
    trace,
    use_count::{
        UseCount,
        UseGuard, //
    }, //
};
use core::mem;
use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    types::Opaque, //
};

/// Something that happened to a device, or to the port with the given number.
#[derive(Clone, Copy)]
pub(crate) enum DeviceEvent {
    Added,
    Removed,
    /// With a description of the device, since its connections may have failed before this comes.
    Fatal(Port),
    PortDown(u32),
    PortUp(u32),
    /// A port gained or lost an address.
    GidChanged,
}

impl DeviceEvent {
    /// Whether an address that could not be reached or bound may now be.
    pub(crate) fn may_add_path(self) -> bool {
        matches!(self, Self::Added | Self::PortUp(_) | Self::GidChanged)
    }
}

/// Receives device events, in process context.
pub(crate) trait DeviceHandler: Send + Sync + 'static {
    fn on_device_event(&self, device: DeviceKey, event: DeviceEvent);
}

/// # Invariants
///
/// `raw` is live while the value is in [`Client::devices`].
struct Listed {
    raw: *mut bindings::ib_device,
    /// Made at the device's first connection.
    record: Option<Arc<Device>>,
    /// Those who [hold back](hold_removal) its removal.
    holders: KBox<UseCount>,
}

/// The `ib_client`. The core's callbacks carry no context, so there is only one.
#[pin_data]
struct Client {
    #[pin]
    raw: Opaque<bindings::ib_client>,
    handler: Arc<dyn DeviceHandler>,
    /// The devices that the core has added, and not removed.
    #[pin]
    devices: Mutex<RBTree<DeviceKey, Listed>>,
}

// SAFETY: The `ib_client` can be unregistered on any thread.
unsafe impl Send for Client {}
// SAFETY: Only the core touches `raw` after it is set up, under its own locks. A device can be used
// on any thread.
unsafe impl Sync for Client {}

static CLIENT: Global<Client> = Global::new();

/// The record of a device.
///
/// # Safety
///
/// `raw` is live.
pub(super) unsafe fn find_device(raw: *mut bindings::ib_device) -> Result<Arc<Device>> {
    let client = CLIENT.get()?;
    let mut devices = client.devices.lock();
    // `rdma_cm` hears of a device before we do, and loses it after us. A connection that is made in
    // between gets a record of its own.
    let mut unlisted = None;
    let record = devices
        .get_mut(&DeviceKey::of(raw))
        .map_or(&mut unlisted, |listed| &mut listed.record);
    if let Some(device) = record {
        return Ok(device.clone());
    }
    // SAFETY: By the safety requirements, the device is live.
    let device = unsafe { Device::new(raw) };
    Ok(record.insert(Arc::new(device, GFP_TRY)?).clone())
}

/// Keeps `rdma_cm` from hearing of a device's removal until the guard is dropped.
///
/// The core removes its clients in the reverse order of their registration, so ours comes first.
/// This fails once that has begun, and for a new device until [`DeviceEvent::Added`].
pub(super) fn hold_removal(device: DeviceKey) -> Result<UseGuard> {
    let client = CLIENT.get()?;
    let devices = client.devices.lock();
    let listed = devices.get(&device).ok_or(ENODEV)?;
    // SAFETY: The count is boxed. Only `remove` frees it, which unlists it and then waits for it.
    Ok(unsafe { listed.holders.acquire() })
}

/// Whether there is a device that a network namespace may use.
pub(crate) fn has_devices(net: &Net) -> bool {
    CLIENT.get().is_ok_and(|client| {
        let is_usable =
            // SAFETY: The namespace is live, and so is a device while the lock keeps it listed.
            |listed: &Listed| unsafe { bindings::rdma_dev_access_netns(listed.raw, net.as_raw()) };
        client.devices.lock().values().any(is_usable)
    })
}

/// One device's event handler.
#[repr(C)]
struct Subscription {
    raw: Opaque<bindings::ib_event_handler>,
    client: Arc<Client>,
}

/// Reports the devices that exist, and then all that happens to them, until dropped.
pub(crate) struct ClientRegistration {
    client: Arc<Client>,
    _published: Published<Client>,
}

impl ClientRegistration {
    pub(crate) fn new(name: &'static CStr, handler: Arc<dyn DeviceHandler>) -> Result<Self> {
        let raw = Opaque::new(bindings::ib_client {
            name: name.as_char_ptr(),
            add: Some(add),
            remove: Some(remove),
            // SAFETY: The other callbacks are optional, and the core initializes the rest.
            ..unsafe { mem::zeroed() }
        });
        let client = pin_init!(Client { raw, handler, devices <- new_mutex!(RBTree::new()) });
        let client = Arc::pin_init(client, GFP_KERNEL)?;
        let _published = CLIENT.publish(client.clone())?;
        // SAFETY: The client stays in place until `drop` has unregistered it.
        to_result(unsafe { bindings::ib_register_client(client.raw.get()) })?;
        Ok(Self { client, _published })
    }
}

impl Drop for ClientRegistration {
    fn drop(&mut self) {
        // SAFETY: The client is registered. This calls `remove` for each device.
        unsafe { bindings::ib_unregister_client(self.client.raw.get()) };
    }
}

/// # Safety
///
/// Only the core calls this, with a live device.
unsafe extern "C" fn add(device: *mut bindings::ib_device) -> c_int {
    from_result(|| {
        let client = CLIENT.get()?;
        let key = DeviceKey::of(device);
        let subscription = Subscription {
            raw: Opaque::new(bindings::ib_event_handler {
                device,
                handler: Some(on_event),
                // SAFETY: Registration initializes the list.
                list: unsafe { mem::zeroed() },
            }),
            client: client.clone(),
        };
        let subscription = KBox::new(subscription, GFP_KERNEL)?;
        // INVARIANT: `remove` takes the entry out before the core frees the device.
        let listed = Listed {
            raw: device,
            record: None,
            holders: KBox::new(UseCount::new(), GFP_KERNEL)?,
        };
        let entry = RBTreeNode::new(key, listed, GFP_KERNEL)?;
        client.devices.lock().insert(entry);
        let subscription = KBox::into_raw(subscription);
        // SAFETY: The subscription begins with its handler, and lives until `remove` frees it.
        unsafe {
            bindings::ib_set_client_data(device, client.raw.get(), subscription.cast());
            bindings::ib_register_event_handler(subscription.cast());
        }
        // SAFETY: The device is live during this callback.
        trace::rpcrdma_client_add_one(&unsafe { Port::new(device, 0) });
        client.handler.on_device_event(key, DeviceEvent::Added);
        Ok(0)
    })
}

/// # Safety
///
/// Only the core calls this, once for each `add` that succeeded, with the data that it set.
unsafe extern "C" fn remove(device: *mut bindings::ib_device, data: *mut c_void) {
    // SAFETY: The data is a registered subscription. Unregistering waits for `on_event`.
    let subscription = unsafe {
        bindings::ib_unregister_event_handler(data.cast());
        KBox::from_raw(data.cast::<Subscription>())
    };
    // SAFETY: The device is live during this callback.
    trace::rpcrdma_client_remove_one(&unsafe { Port::new(device, 0) });
    let client = &subscription.client;
    let key = DeviceKey::of(device);
    let listed = client.devices.lock().remove(&key);
    client.handler.on_device_event(key, DeviceEvent::Removed);
    if let Some(listed) = listed {
        listed.holders.wait();
    }
}

/// # Safety
///
/// Only the core calls this, for a handler that `add` registered.
unsafe extern "C" fn on_event(
    handler: *mut bindings::ib_event_handler,
    event: *mut bindings::ib_event,
) {
    // SAFETY: The handler is the start of a live subscription, and the event is valid.
    let (client, event) = unsafe { (&(*handler.cast::<Subscription>()).client, &*event) };
    let key = DeviceKey::of(event.device);
    // SAFETY: This is called only for port events, which set that member.
    let port = || unsafe { event.element.port_num };
    let event = match event.event {
        bindings::IB_EVENT_DEVICE_FATAL => {
            let devices = client.devices.lock();
            if let Some(device) = devices.get(&key).and_then(|listed| listed.record.as_ref()) {
                device.count_fatal_error();
            }
            // SAFETY: The device is live while its event is delivered.
            DeviceEvent::Fatal(unsafe { Port::new(event.device, 0) })
        }
        bindings::IB_EVENT_PORT_ERR => DeviceEvent::PortDown(port()),
        bindings::IB_EVENT_PORT_ACTIVE => DeviceEvent::PortUp(port()),
        bindings::IB_EVENT_GID_CHANGE => DeviceEvent::GidChanged,
        _ => return,
    };
    client.handler.on_device_event(key, event);
}
