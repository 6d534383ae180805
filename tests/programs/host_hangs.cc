// Hangs on the host in the way that its argument names, with callback_driver.c. Tests find lines by their comments.
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

extern "C" {
int cuInit(int), cuStreamSynchronize(long), cuStreamQuery(long), cuLaunchHostFunc(long, void (*)(void *), void *);
int cuLaunchHostFunc_v2(long, void (*)(void *), void *, int);
int cuStreamAddCallback(long, void (*)(long, int, void *), void *, int);
extern struct { long stream; void (*function)(void *); void *data; } captured;
}

std::mutex ledger;
std::atomic<long> total, signals, failures;
volatile bool is_done;

void settle(void *amount) {
  std::lock_guard<std::mutex> hold(ledger);  // callback
  total += (long)amount;
}
void with_status(long stream, int status, void *amount) { total += stream * status * (long)amount; }
void announce() { printf("launched %d\n", getpid()), fflush(stdout); }

void deadlock() {
  std::lock_guard<std::mutex> hold(ledger);
  cuLaunchHostFunc(0x50, settle, nullptr);  // queue
  announce();
  cuStreamSynchronize(0x50);  // wait
  puts("over");
}

void spin() {
  while (!is_done) {}  // spin
}
void doze() {
  while (!is_done) usleep(200);  // doze
}
void serve() {
  epoll_event event;
  for (int set = epoll_create1(0); !is_done;) failures += epoll_wait(set, &event, 1, 300) < 0;  // serve
}

// Counts the signals that arrive and the calls that fail, until its input ends.
void observed() {
  sigset_t counted;
  sigemptyset(&counted), sigaddset(&counted, SIGRTMIN), signal(SIGRTMIN, [](int) { signals++; });
  std::thread spinner(spin);
  pthread_sigmask(SIG_BLOCK, &counted, nullptr);
  std::thread dozer(doze), server(serve);
  announce();
  for (char byte; read(0, &byte, 1) > 0;) {}
  usleep(200000), is_done = true;
  spinner.join(), dozer.join(), server.join();
  printf("%ld %ld\n", signals.load(), failures.load());
}

int main(int, char **words) {
  std::string mode = words[1];
  alarm(60), cuInit(0), cuStreamSynchronize(0);
  if (mode == "observed") return observed(), 0;
  if (mode == "callbacks") {
    cuLaunchHostFunc(0x50, settle, (void *)1), cuLaunchHostFunc_v2(0x50, settle, (void *)20, 0);
    cuStreamAddCallback(0x50, with_status, (void *)100, 0), cuLaunchHostFunc(0xCA, settle, (void *)300);
    for (int replay = 0; replay < 3; replay++) captured.function(captured.data);
    int refusals = cuLaunchHostFunc(0x50, nullptr, nullptr) + cuLaunchHostFunc(0xBAD, settle, nullptr);
    cuStreamSynchronize(0x50);
    return printf("%ld %d %d\n", total.load(), refusals, captured.function == settle), 0;
  }
  for (int count = 0; mode == "churn" && count < 1000; count++) std::thread(cuStreamSynchronize, 0).join();
  if (mode == "churn") std::thread(deadlock).join();
  if (mode == "private") prctl(PR_SET_DUMPABLE, 0);
  if (mode == "fork" && cuStreamQuery(0xF0)) return wait(nullptr), 0;
  deadlock();
}
