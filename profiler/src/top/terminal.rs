//! Takes a terminal over, writes frames to it, and gives it back as it was.
//!
//! A write to a terminal blocks for as long as nobody reads it, as over a stalled SSH connection. So giving it
//! back has a timeout, and the profiler can always end.

use std::{
    fs::File,
    io::{self, Write},
    os::fd::AsFd,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::termios::{
        InputFlags, LocalFlags, SetArg::TCSANOW, SpecialCharacterIndices, Termios, tcgetattr,
        tcsetattr,
    },
    unistd::{getpgrp, tcgetpgrp},
};
use ratatui::{
    backend::{Backend, CrosstermBackend},
    buffer::Buffer,
    crossterm::{cursor, queue, terminal},
    layout::Rect,
};

/// How long a terminal gets to accept the codes that restore it.
const RESTORE_TIMEOUT: Duration = Duration::from_secs(2);
/// The most columns and rows that are used, which bounds the memory of a frame.
const MAX_SIZE: (u16, u16) = (500, 200);
/// The columns and rows of a terminal that does not know its size, such as a serial line.
const DEFAULT_SIZE: (u16, u16) = (80, 24);

/// A terminal, which is given back when this is dropped.
pub struct Terminal {
    file: File,
    /// Whether the terminal cannot move its cursor, so that each frame is printed as plain lines.
    is_dumb: bool,
    /// The settings to restore, while the terminal is taken over.
    settings: Mutex<Option<Termios>>,
    output: Arc<Output>,
}

struct Output {
    /// Whether frames may be written.
    is_taken: AtomicBool,
    /// The file, and the frame that it shows if it is on its alternate screen. Only writers take this lock.
    screen: Mutex<(File, Option<Buffer>)>,
}

/// Locks a mutex even after a panic, because the terminal must be restored then too.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Terminal {
    pub fn new(file: File, is_dumb: bool) -> io::Result<Self> {
        let screen = Mutex::new((file.try_clone()?, None));
        let output = Arc::new(Output { is_taken: false.into(), screen });
        Ok(Self { file, is_dumb, settings: Mutex::new(None), output })
    }

    pub fn is_taken(&self) -> bool {
        self.output.is_taken.load(SeqCst)
    }

    /// Whether a shell has put the profiler in the background, where it must leave the terminal alone.
    pub fn is_in_background(&self) -> bool {
        tcgetpgrp(&self.file).is_ok_and(|foreground| foreground != getpgrp())
    }

    pub fn has_hung_up(&self) -> bool {
        // With no events requested, `poll` reports only errors and hang-ups.
        poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::empty())], PollTimeout::ZERO) == Ok(1)
    }

    pub fn area(&self) -> Rect {
        let size = terminal::window_size().map(|size| (size.columns, size.rows));
        let (columns, rows) =
            size.ok().filter(|&(columns, rows)| columns != 0 && rows != 0).unwrap_or(DEFAULT_SIZE);
        // A dumb terminal may wrap as soon as its last column is written.
        let columns = columns - u16::from(self.is_dumb);
        Rect::new(0, 0, columns.min(MAX_SIZE.0), rows.min(MAX_SIZE.1))
    }

    /// Makes keys arrive one by one and unechoed. Ctrl-C, Ctrl-\ and Ctrl-Z still send their signals, so they
    /// reach a whole job, and work even if the view is stuck.
    pub fn take(&self) -> io::Result<()> {
        let mut settings = lock(&self.settings);
        let mut changed = match &*settings {
            Some(original) => original.clone(),
            None => settings.insert(tcgetattr(&self.file)?).clone(),
        };
        changed.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::IEXTEN;
        changed.local_flags |= LocalFlags::ISIG | LocalFlags::NOFLSH;
        // Ctrl-S is an easy slip for the key that saves, and would freeze the screen.
        changed.input_flags -= InputFlags::IXON;
        changed.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        changed.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
        tcsetattr(&self.file, TCSANOW, &changed)?;
        self.output.is_taken.store(true, SeqCst);
        Ok(())
    }

    /// Restores the terminal's settings and its normal screen. Returns whether the terminal accepted that in time.
    pub fn give_back(&self) -> bool {
        let Some(settings) = lock(&self.settings).take() else { return true };
        self.output.is_taken.store(false, SeqCst);
        let _ = tcsetattr(&self.file, TCSANOW, &settings);
        let (output, is_dumb, (done, is_done)) =
            (self.output.clone(), self.is_dumb, mpsc::channel());
        let leave = move || done.send(output.leave(is_dumb).is_ok());
        match thread::Builder::new().spawn(leave) {
            Ok(_) => is_done.recv_timeout(RESTORE_TIMEOUT).unwrap_or(false),
            Err(_) => self.output.leave(is_dumb).is_ok(),
        }
    }

    /// Writes what differs from the previous frame, or everything if the screen may have been overwritten.
    pub fn show(&self, frame: Buffer, is_overwritten: bool) -> io::Result<()> {
        let (file, shown) = &mut *lock(&self.output.screen);
        if !self.is_taken() || (shown.as_ref() == Some(&frame) && !is_overwritten) {
            return Ok(());
        }
        let mut bytes = Vec::new();
        match shown.as_ref().filter(|shown| shown.area == frame.area && !is_overwritten) {
            _ if self.is_dumb => {
                for row in frame.content.chunks(frame.area.width.max(1).into()) {
                    let line: String = row.iter().map(|cell| cell.symbol()).collect();
                    write!(bytes, "\n{}", line.trim_end())?;
                }
            }
            Some(shown) => {
                CrosstermBackend::new(&mut bytes).draw(shown.diff(&frame).into_iter())?
            }
            None => {
                if shown.is_none() {
                    queue!(bytes, terminal::EnterAlternateScreen)?;
                }
                // Without wrapping, a character that is wider than expected cannot spoil the next line.
                let clear = terminal::Clear(terminal::ClearType::All);
                queue!(bytes, cursor::Hide, terminal::DisableLineWrap, clear)?;
                let changes = Buffer::empty(frame.area).diff(&frame);
                CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
            }
        }
        *shown = Some(frame);
        file.write_all(&bytes)
    }
}

impl Output {
    fn leave(&self, is_dumb: bool) -> io::Result<()> {
        let (file, shown) = &mut *lock(&self.screen);
        let Some(frame) = shown.take() else { return Ok(()) };
        let mut bytes = Vec::new();
        if is_dumb {
            bytes.push(b'\n');
        } else {
            // On a terminal with no alternate screen, the shell's prompt replaces the last line.
            let last_line = cursor::MoveTo(0, frame.area.height.saturating_sub(1));
            queue!(bytes, last_line, terminal::Clear(terminal::ClearType::CurrentLine))?;
            queue!(bytes, terminal::EnableLineWrap, terminal::LeaveAlternateScreen, cursor::Show)?;
        }
        file.write_all(&bytes)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.give_back();
    }
}
