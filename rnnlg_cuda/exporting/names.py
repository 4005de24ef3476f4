"""The one piece of the person's text that reaches the source."""

import re

from rnnlg_cuda.errors import ExportError

# Of C and of C++.
KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t
char32_t char8_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
constinit continue decltype default delete do double dynamic_cast else enum explicit export extern false
float for friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or
or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof
static static_assert static_cast struct switch template this thread_local throw true try typedef typeid
typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq"""
# A file of such a name would hide the C library's from any program that is built with its folder.
HEADERS = """assert complex ctype errno features fenv inttypes iso646 limits locale math setjmp signal
stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings tgmath threads
time uchar wchar wctype"""


def check(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]{0,99}", name):
        raise ExportError(
            f"the path must end in a C identifier, such as folder/my_cell, not in {name!r}. Use up to 100 "
            "ASCII letters, digits and underscores, starting with a letter, and no suffix"
        )
    if name in KEYWORDS.split():
        raise ExportError(f"{name!r} is a keyword of C or C++; choose another name")
    if name.lower() in HEADERS.split():
        raise ExportError(f"{name}.h is a header of the C library; choose another name")
