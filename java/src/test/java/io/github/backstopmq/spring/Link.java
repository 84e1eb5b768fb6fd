package io.github.backstopmq.spring;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/** A TCP proxy on loopback, whose connections a test can cut or freeze. */
final class Link implements AutoCloseable {
    private final ServerSocket server = new ServerSocket(0, 100, InetAddress.getLoopbackAddress());
    private final Set<Socket> sockets = ConcurrentHashMap.newKeySet();
    private volatile String host;
    private volatile int target;
    private volatile boolean down;
    private final Set<Socket> frozen = ConcurrentHashMap.newKeySet();

    Link(String host, int target) throws IOException {
        pointAt(host, target);
        daemon(() -> {
            while (!server.isClosed()) {
                Socket client = server.accept();
                daemon(() -> serve(client));
            }
        });
    }

    int port() {
        return server.getLocalPort();
    }

    void pointAt(String host, int target) {
        this.host = host;
        this.target = target;
    }

    /** Closes every connection, and each new one. */
    void cut() throws IOException {
        down = true;
        for (Socket socket : sockets) {
            socket.close();
        }
    }

    /** Keeps the present connections open, but stops reading from them. New connections work. */
    void freeze() {
        frozen.addAll(sockets);
    }

    void restore() {
        down = false;
        frozen.clear();
    }

    @Override
    public void close() throws IOException {
        server.close();
        cut();
        frozen.clear();
    }

    private void serve(Socket client) throws Exception {
        sockets.add(client);
        try (client) {
            if (!down && target != 0) {
                var remote = new Socket(host, target);
                daemon(() -> copy(remote, client));
                copy(client, remote);
            }
        } finally {
            sockets.remove(client);
        }
    }

    private void copy(Socket from, Socket to) throws Exception {
        try (from;
                to) {
            to.setTcpNoDelay(true);
            byte[] buffer = new byte[64 << 10];
            for (int n; (n = from.getInputStream().read(buffer)) >= 0; ) {
                while (frozen.contains(from) || frozen.contains(to)) {
                    Thread.sleep(10);
                }
                to.getOutputStream().write(buffer, 0, n);
            }
        }
    }

    private interface Task {
        void run() throws Exception;
    }

    private static void daemon(Task task) {
        var thread = new Thread(() -> {
            try {
                task.run();
            } catch (Exception e) {
                // A socket was closed.
            }
        });
        thread.setDaemon(true);
        thread.start();
    }
}
