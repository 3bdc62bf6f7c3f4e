// Members, templates and overloads, inlined and not.
volatile int sink;

namespace geometry {
template <typename T> struct Box {
    T side;
    __attribute__((always_inline)) T area() const { return side * side + sink; }
    __attribute__((noinline)) T volume(T depth) const { return area() * depth; }
};
__attribute__((noinline)) int scale(int x) { return x * sink; }
__attribute__((noinline)) int scale(char x) { return x + sink; }
}

int main(int argc, char **)
{
    geometry::Box<int> box{argc};
    return box.volume(geometry::scale(argc)) + geometry::scale(char(argc));
}
