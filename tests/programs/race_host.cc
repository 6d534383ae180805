// The host side of a program that `cudainfo race` runs, with driver.c in the driver's place. It does what its
// arguments say, in order, and prints those that it does not know. One that starts with @ counts only in a debugger.
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

extern "C" int cuLaunchKernel(const char *, int, int, int, int, int, int, int, long, void *, void *);
extern "C" int cuGraphLaunch(void *, void *);
extern "C" int cuMemFree_v2(long);

#ifdef LIBRARY
extern "C" void launch_from(const char *name) { cuLaunchKernel(name, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0); }
extern "C" void call_back(void (*function)(const char *), const char *name) { function(name); }
extern "C" void with_prologue(long, long, long, long, long, long) {}
#else
// A kernel's host stub has the kernel's own symbol.
void total(int *) {}
namespace tiles {
template <class T, int N> void scale(T *) {}
}
extern "C" void add_kernel() {}

static void launch(const char *name) { cuLaunchKernel(name, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0); }
static void *from(const char *library, const char *name) { return dlsym(dlopen(library, RTLD_NOW), name); }

static int debugger() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "TracerPid:") {}
  return status >> word, std::stoi(word);
}

static void hang() {
  std::ofstream(getenv("HANGING"), std::ios::app) << getpid() << "\n";
  for (;;) pause();
}

int main(int, char **words) {
  for (int number : {SIGUSR1, SIGINT}) signal(number, [](int caught) { printf("caught %d\n", caught); });
  while (*++words) {
    if (**words == '@' && !debugger()) continue;
    std::string word = *words + (**words == '@'), verb = word.substr(0, word.find('='));
    // To the stand-in, a name's address is the kernel's handle.
    const char *value = strdup(word.c_str() + std::min(word.size(), verb.size() + 1));
    if (verb == "launch") launch(value);
    else if (verb == "capture") cuLaunchKernel(value, 1, 1, 1, 1, 1, 1, 0, 0xCA, 0, 0);
    else if (verb == "graph") cuGraphLaunch(0, 0);
    else if (verb == "often") for (int i = 0; i < 9000; i++) launch(value);
    else if (verb == "cublas") ((void (*)(const char *))from("libcublas.so.13", "launch_from"))(value);
    else if (verb == "torch") ((void (*)(const char *))from("libtorch_cuda.so", "launch_from"))(value);
    else if (verb == "extension") ((void (*)(void *, const char *))from("libtorch_cuda.so", "call_back"))((void *)launch, value);
    else if (verb == "call") ((void (*)())from(value, "with_prologue"))();
    else if (verb == "stubs") total(0), tiles::scale<float, 3>(0), tiles::scale<int, 1>(0), add_kernel();
    else if (verb == "free") cuMemFree_v2(0);
    else if (verb == "exit") exit(atoi(value));
    else if (verb == "raise") fflush(stdout), raise(atoi(value));
    else if (verb == "crash") *(volatile int *)0 = 0;
    else if (verb == "kill-debugger") kill(debugger(), SIGKILL), pause();
    else if (verb == "sleep") sleep(atoi(value));
    else if (verb == "hang") hang();
    else if (verb == "daemon") { if (!fork() && !daemon(1, 0)) hang(); }
    else if (verb == "await-daemon") while (access(getenv("HANGING"), F_OK)) usleep(1000);
    else if (verb == "input") for (int letter; (letter = getchar()) != EOF;) putchar(letter);
    else if (verb == "complain") fprintf(stderr, "%s\n", value);
    else if (verb == "variable") puts(getenv(value) ?: "unset");
    else if (verb == "folder") puts(get_current_dir_name());
    else printf("<%s>\n", *words);
  }
}
#endif
