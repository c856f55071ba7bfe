/*
 * Process 1 of a container has two duties that the kernel gives no other. It inherits every orphan,
 * such as the children of a password command that was killed, and those stay as zombies until it
 * waits for them. And a signal for which it has no handler is dropped, so a SIGTERM during the
 * start would be lost.
 *
 * The daemon cannot wait for any child itself, since that would take the exit status from a thread
 * that is waiting for its own.
 */
#ifndef WALFERRY_SERVICE_FIRST_PROCESS_H
#define WALFERRY_SERVICE_FIRST_PROCESS_H

/*
 * In process 1 this forks, and returns only in the child. The parent passes signals on, waits for
 * orphans, and exits with the child's code, or with 128 plus the signal that killed it. Any other
 * process returns at once. Call this before any thread starts.
 */
void first_process_hand_over(void);

#endif
