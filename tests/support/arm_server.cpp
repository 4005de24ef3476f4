// Runs the kernels' calls on Arm, under qemu, for a test process of another architecture (see arm.py).
//
// A call holds addresses in that process. Each page is fetched when the kernel first touches it, and mapped here
// at the same address. When the call returns, all of them are sent back.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

constexpr uint64_t PAGE = 4096, MOST_PAGES = 1 << 20;
enum Request : uint64_t { FIND, CALL };

static uint64_t pages[MOST_PAGES], page_count;

// The C library's clears whole cache lines with one instruction, which qemu cannot restart after a fault.
extern "C" void* memset(void* to, int value, size_t size) {
    for (size_t i = 0; i < size; ++i) static_cast<volatile char*>(to)[i] = value;
    return to;
}

static void receive(void* to, uint64_t size) {
    for (ssize_t done; size; size -= done, to = static_cast<char*>(to) + done)
        if ((done = read(0, to, size)) <= 0) _exit(0);
}

static void send(const void* from, uint64_t size) {
    for (ssize_t done; size; size -= done, from = static_cast<const char*>(from) + done)
        if ((done = write(1, from, size)) <= 0) _exit(1);
}

static void fetch_page(int, siginfo_t* fault, void*) {
    const uint64_t page = reinterpret_cast<uint64_t>(fault->si_addr) & -PAGE;
    void* const wanted = reinterpret_cast<void*>(page);
    if (!page || page_count == MOST_PAGES) abort();
    if (mmap(wanted, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != wanted) abort();
    pages[page_count++] = page;
    send(&page, 8), receive(wanted, PAGE);
}

int main() {
    struct sigaction on_fault = {};
    on_fault.sa_sigaction = fetch_page, on_fault.sa_flags = SA_SIGINFO;
    sigaction(SIGSEGV, &on_fault, nullptr);
    static uint64_t body[1024];
    for (uint64_t head[3];;) {  // the request, its argument, and the size of its body
        receive(head, sizeof head), receive(body, head[2]);
        const char* const text = reinterpret_cast<char*>(body);
        uint64_t answer[2] = {0, 0};  // no page's address is 0
        if (head[0] == FIND) {        // the body is a path, and then a name
            void* const library = dlopen(text, RTLD_NOW);
            answer[1] = reinterpret_cast<uint64_t>(library ? dlsym(library, text + head[1]) : nullptr);
        } else {
            answer[1] = reinterpret_cast<int (*)(const void*, int)>(head[1])(body, head[2] / 8);
        }
        send(answer, sizeof answer);
        for (uint64_t i = 0; i < page_count; ++i) {
            void* const page = reinterpret_cast<void*>(pages[i]);
            send(page, PAGE), munmap(page, PAGE);
        }
        page_count = 0;
    }
}
