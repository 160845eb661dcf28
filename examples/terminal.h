// What consumer.c needs of the system: input that Ctrl-C interrupts. Nothing here is about ullage.
//
//   catch_stop   makes Ctrl-C ask the program to stop, and returns whether that worked
//   ask_to_stop  does the same from any thread
//   next_input   waits for a byte of input, past its end too, and returns EOF once the program is to stop

#include <stdbool.h>
#include <stdio.h>

#ifdef _WIN32

#include <windows.h>

#define flockfile _lock_file
#define funlockfile _unlock_file

static HANDLE stop;

static void ask_to_stop(void) {
    SetEvent(stop);
}

static BOOL WINAPI on_signal(DWORD event) {
    (void)event;
    ask_to_stop();
    return TRUE;
}

static bool catch_stop(void) {
    stop = CreateEvent(NULL, TRUE, FALSE, NULL);
    return stop && SetConsoleCtrlHandler(on_signal, TRUE);
}

static DWORD WINAPI read_byte(void *input) {
    unsigned char byte;
    DWORD count;
    return ReadFile(input, &byte, 1, &count, NULL) && count == 1 ? byte : (DWORD)EOF;
}

static int next_input(void) {
    // A pipe cannot be awaited, but a thread that reads it can.
    HANDLE waits[] = {stop, CreateThread(NULL, 0, read_byte, GetStdHandle(STD_INPUT_HANDLE), 0, NULL)};
    DWORD next = (DWORD)EOF;
    if (WaitForMultipleObjects(2, waits, FALSE, INFINITE) == WAIT_OBJECT_0 + 1) {
        GetExitCodeThread(waits[1], &next);
    }
    CloseHandle(waits[1]);
    if (next == (DWORD)EOF) {
        WaitForSingleObject(stop, INFINITE);
    }
    return (int)next;
}

#else

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

// A pipe, which is readable once the program is to stop.
static int stop[2];

static void ask_to_stop(void) {
    ssize_t written = write(stop[1], "", 1);
    (void)written;  // A full pipe is readable too.
}

static void on_signal(int number) {
    (void)number;
    int before = errno;
    ask_to_stop();
    errno = before;
}

static bool catch_stop(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    signal(SIGTTIN, SIG_IGN);  // As a background job, do without input.
    return pipe(stop) == 0 && fcntl(stop[1], F_SETFL, O_NONBLOCK) == 0 &&
           sigaction(SIGINT, &action, NULL) == 0 && sigaction(SIGTERM, &action, NULL) == 0;
}

static int next_input(void) {
    struct pollfd waits[] = {{.fd = stop[0], .events = POLLIN}, {.fd = STDIN_FILENO, .events = POLLIN}};
    for (;;) {
        unsigned char byte;
        if (poll(waits, 2, -1) < 0) {
            if (errno != EINTR) {
                return EOF;
            }
        } else if (waits[0].revents) {
            return EOF;
        } else if (read(STDIN_FILENO, &byte, 1) == 1) {
            return byte;
        } else {
            waits[1].fd = -1;
        }
    }
}

#endif
