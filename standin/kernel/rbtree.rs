// SPDX-License-Identifier: GPL-2.0

//! An ordered map, on the kernel's red-black trees.

use crate::{
    alloc::Flags,
    bindings,
    prelude::*, //
};
use core::{
    cmp::Ordering,
    iter,
    marker::PhantomData,
    mem::MaybeUninit,
    ptr::{
        self,
        NonNull, //
    }, //
};

#[repr(C)]
struct Node<K, V> {
    links: MaybeUninit<bindings::rb_node>,
    key: K,
    value: V,
}

pub struct RBTreeNode<K, V>(KBox<Node<K, V>>);

pub struct RBTreeNodeReservation<K, V>(KBox<MaybeUninit<Node<K, V>>>);

// SAFETY: The links mean nothing outside a tree, so this is just a key and a value.
unsafe impl<K: Send, V: Send> Send for RBTreeNode<K, V> {}
// SAFETY: It is only memory.
unsafe impl<K, V> Send for RBTreeNodeReservation<K, V> {}

impl<K, V> RBTreeNode<K, V> {
    pub fn new(key: K, value: V, flags: Flags) -> Result<Self> {
        Ok(RBTreeNodeReservation::new(flags)?.into_node(key, value))
    }

    pub fn into_reservation(self) -> RBTreeNodeReservation<K, V> {
        let node = KBox::into_raw(self.0);
        // SAFETY: We own the node. Its memory is a valid `MaybeUninit` once it has been dropped.
        unsafe {
            node.drop_in_place();
            RBTreeNodeReservation(KBox::from_raw(node.cast()))
        }
    }
}

impl<K, V> RBTreeNodeReservation<K, V> {
    pub fn new(flags: Flags) -> Result<Self> {
        Ok(Self(KBox::new_uninit(flags)?))
    }

    pub fn into_node(self, key: K, value: V) -> RBTreeNode<K, V> {
        let links = MaybeUninit::uninit();
        RBTreeNode(self.0.write(Node { links, key, value }))
    }
}

/// An entry of a tree.
pub struct Cursor<'a, K, V>(&'a Node<K, V>);

impl<K, V> Cursor<'_, K, V> {
    pub fn current(&self) -> (&K, &V) {
        (&self.0.key, &self.0.value)
    }
}

/// # Invariants
///
/// Each `rb_node` in the tree is the start of a leaked `KBox<Node<K, V>>`, which the tree owns.
pub struct RBTree<K, V> {
    root: bindings::rb_root,
    nodes: PhantomData<Node<K, V>>,
}

// SAFETY: The tree owns its keys and values, and nothing points to its root.
unsafe impl<K: Send, V: Send> Send for RBTree<K, V> {}
// SAFETY: A shared tree gives only `&K` and `&V`.
unsafe impl<K: Sync, V: Sync> Sync for RBTree<K, V> {}

impl<K, V> RBTree<K, V> {
    #[expect(clippy::new_without_default, reason = "nothing needs one")]
    pub fn new() -> Self {
        Self {
            root: bindings::rb_root {
                rb_node: ptr::null_mut(),
            },
            nodes: PhantomData,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.root.rb_node.is_null()
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        // SAFETY: The tree is valid, and cannot change while it is borrowed.
        let first = NonNull::new(unsafe { bindings::standin_rb_first(&self.root) });
        // SAFETY: The node is in that tree.
        let next = |node: &NonNull<_>| NonNull::new(unsafe { bindings::rb_next(node.as_ptr()) });
        // SAFETY: By the type invariant, each is the start of one of our nodes.
        let value = |node: NonNull<_>| unsafe { &node.cast::<Node<K, V>>().as_ref().value };
        iter::successors(first, next).map(value)
    }

    /// # Safety
    ///
    /// `node` is in this tree.
    unsafe fn unlink(&mut self, node: NonNull<Node<K, V>>) -> RBTreeNode<K, V> {
        // SAFETY: By the type invariant the node is a box of ours, which the tree gives up.
        unsafe {
            bindings::rb_erase(node.as_ptr().cast(), &mut self.root);
            RBTreeNode(KBox::from_raw(node.as_ptr()))
        }
    }
}

impl<K: Ord, V> RBTree<K, V> {
    /// The node with this key, or else the one that would be its parent, with the key's side.
    fn search(&self, key: &K) -> Option<(NonNull<Node<K, V>>, Ordering)> {
        let mut node = NonNull::new(self.root.rb_node)?;
        loop {
            let entry = node.cast::<Node<K, V>>();
            // SAFETY: By the type invariant this is one of our nodes, whose links are initialized.
            let (side, links) = unsafe { (key.cmp(&entry.as_ref().key), node.as_ref()) };
            let child = match side {
                Ordering::Less => links.rb_left,
                Ordering::Greater => links.rb_right,
                Ordering::Equal => ptr::null_mut(),
            };
            match NonNull::new(child) {
                Some(child) => node = child,
                None => return Some((entry, side)),
            }
        }
    }

    fn find(&self, key: &K) -> Option<NonNull<Node<K, V>>> {
        let (node, side) = self.search(key)?;
        side.is_eq().then_some(node)
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        // SAFETY: The node is ours, and `self` is borrowed.
        self.find(key).map(|node| unsafe { &node.as_ref().value })
    }

    /// The entry with the lowest key that is not below this one.
    pub fn cursor_lower_bound(&self, key: &K) -> Option<Cursor<'_, K, V>> {
        let node = match self.search(key)? {
            (before, Ordering::Greater) => {
                // SAFETY: The node is in this tree.
                NonNull::new(unsafe { bindings::rb_next(before.as_ptr().cast()) })?.cast()
            }
            (node, _) => node,
        };
        // SAFETY: By the type invariant the node is ours, and `self` is borrowed.
        Some(Cursor(unsafe { node.as_ref() }))
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        // SAFETY: The node is ours, and `self` is borrowed mutably.
        (self.find(key)).map(|node| unsafe { &mut (*node.as_ptr()).value })
    }

    /// Gives back the node that had this key before, if one did.
    pub fn insert(&mut self, node: RBTreeNode<K, V>) -> Option<RBTreeNode<K, V>> {
        let replaced = self.remove_node(&node.0.key);
        let place = self.search(&node.0.key);
        let parent = place.map_or(ptr::null_mut(), |(parent, _)| parent.as_ptr().cast());
        let node = KBox::into_raw(node.0).cast();
        // INVARIANT: The tree takes over the box.
        // SAFETY: No node has the key, so the search ended at an empty link: the root's, or one of
        // `parent`, which is ours.
        unsafe {
            let parent: *mut bindings::rb_node = parent;
            let link = match place {
                None => &raw mut self.root.rb_node,
                Some((_, Ordering::Less)) => &raw mut (*parent).rb_left,
                Some(_) => &raw mut (*parent).rb_right,
            };
            bindings::standin_rb_link(node, parent, link);
            bindings::rb_insert_color(node, &mut self.root);
        }
        replaced
    }

    pub fn try_create_and_insert(
        &mut self,
        key: K,
        value: V,
        flags: Flags,
    ) -> Result<Option<RBTreeNode<K, V>>> {
        Ok(self.insert(RBTreeNode::new(key, value, flags)?))
    }

    pub fn remove_node(&mut self, key: &K) -> Option<RBTreeNode<K, V>> {
        // SAFETY: The node has just been found in this tree.
        self.find(key).map(|node| unsafe { self.unlink(node) })
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        Some(KBox::into_inner(self.remove_node(key)?.0).value)
    }
}

impl<K, V> Drop for RBTree<K, V> {
    fn drop(&mut self) {
        while let Some(root) = NonNull::new(self.root.rb_node) {
            // SAFETY: The root is in the tree.
            drop(unsafe { self.unlink(root.cast()) });
        }
    }
}
