// Package nonblock reads and writes sockets and pipes without telling Go's
// scheduler. An ordinary system call wakes the runtime's monitor thread, which
// then polls every 20 µs and hands the caller's processor to another thread.
// With more processes than cores, that costs more than the call.
package nonblock
