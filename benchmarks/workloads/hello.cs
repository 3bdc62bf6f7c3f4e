// Compiles some methods, catches an exception and starts a thread.
using System;
using System.Threading;

static class Hello
{
    static int Triangle(int n) => n == 0 ? 0 : n + Triangle(n - 1);

    static void Main()
    {
        Console.WriteLine("triangle {0}", Triangle(1000));
        try { Console.WriteLine(((string)null).Length); }
        catch (NullReferenceException) { Console.WriteLine("caught"); }
        var worker = new Thread(() => Console.WriteLine("worker"));
        worker.Start();
        worker.Join();
    }
}
