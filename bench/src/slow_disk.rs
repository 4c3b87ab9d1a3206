//! A disk that is slow on purpose: one file, served by FUSE one request at a time, for a loop device.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Errno, FileAttr, FileHandle, FileType, INodeNo, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyEmpty, ReplyWrite, Request, WriteFlags,
};
use rustix::fs::FallocateFlags;

const FLUSH: Duration = Duration::from_millis(1);
/// For each megabyte that a discard is charged for.
const DISCARD: Duration = Duration::from_millis(1);

/// What a discard takes time for. The two differ where a file system discards free space again.
#[derive(Clone, Copy)]
pub enum Charge {
    WhatItFrees,
    ItsWholeRange,
}

struct SlowFile {
    contents: File,
    charge: Charge,
}

/// Puts a slow file of that size in the place of the file `at`, until the result is dropped.
pub fn mount(
    at: &Path,
    megabytes: u64,
    charge: Charge,
    memory: &Path,
) -> std::io::Result<BackgroundSession> {
    let contents = tempfile::tempfile_in(memory)?;
    contents.set_len(megabytes << 20)?;
    fuser::spawn_mount(SlowFile { contents, charge }, at, &fuser::Config::default())
}

impl fuser::Filesystem for SlowFile {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let (size, [atime, mtime, ctime, crtime]) =
            (self.contents.metadata().unwrap().len(), [UNIX_EPOCH; 4]);
        let (kind, [uid, gid, rdev, flags]) = (FileType::RegularFile, [0; 4]);
        let (blocks, perm, nlink, blksize) = (size / 512, 0o600, 1, 4096);
        let file = FileAttr {
            ino,
            size,
            blocks,
            atime,
            mtime,
            ctime,
            crtime,
            kind,
            perm,
            nlink,
            uid,
            gid,
            rdev,
            blksize,
            flags,
        };
        reply.attr(&Duration::from_secs(3600), &file);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut bytes = vec![0; size as usize];
        let read = self.contents.read_at(&mut bytes, offset).unwrap();
        reply.data(&bytes[..read]);
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match self.contents.write_all_at(data, offset) {
            Ok(()) => reply.written(data.len() as u32),
            Err(error) => reply.error(Errno::from(error)),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        sleep(FLUSH);
        reply.ok();
    }

    /// The loop device turns a discard into a hole.
    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        _: i32,
        reply: ReplyEmpty,
    ) {
        let held = || self.contents.metadata().unwrap().blocks() * 512;
        let before = held();
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        rustix::fs::fallocate(&self.contents, hole, offset, length).unwrap();
        let charged = match self.charge {
            Charge::WhatItFrees => before - held(),
            Charge::ItsWholeRange => length,
        };
        sleep(DISCARD.mul_f64(charged as f64 / f64::from(1 << 20)));
        reply.ok();
    }
}
