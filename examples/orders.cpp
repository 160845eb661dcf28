// Sends an order to the topic "orders", and handles it in a lambda.
//
//   c++ -std=c++17 examples/orders.cpp $(pkg-config --cflags --libs ullage) -o orders
//   ./orders 127.0.0.1:9876

#include <condition_variable>
#include <iostream>
#include <mutex>

#include <ullage.hpp>

using namespace std::chrono_literals;

int main(int argc, char **argv) try {
    ullage::Config config{{"name_servers", argc > 1 ? argv[1] : ""}, {"group", "billing"}, {"from", "first"}};
    ullage::OutgoingMessage order("orders", "hello");
    order.tags = "paid";
    const std::string id = ullage::Producer(config).send(order).id;

    std::mutex mutex;
    std::condition_variable handled;
    bool has_come = false;
    ullage::Consumer consumer(config);
    // Returning acknowledges the batch. An exception would have it delivered again.
    consumer.start([&](const ullage::Batch &batch) {
        std::lock_guard lock(mutex);
        for (ullage::Message message : batch) {
            std::cout << message.body() << std::endl;
            has_come |= message.id() == id;
        }
        handled.notify_one();
    });
    consumer.subscribe("orders", "paid || refunded");

    std::unique_lock lock(mutex);
    const bool is_in_time = handled.wait_for(lock, 30s, [&] { return has_come; });
    lock.unlock();
    consumer.close(10s);
    return is_in_time ? 0 : 1;
} catch (const ullage::Error &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
