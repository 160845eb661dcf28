/// ullage for C++17: handles that free themselves, lambdas and exceptions, over ullage.h.
///
/// A method is the C function of the same name, whose comment applies. A failure throws ullage::Error.
/// Handles can be moved and not copied. No exception leaves a callback: from a batch's it means retry.

#ifndef ULLAGE_HPP
#define ULLAGE_HPP

#include "ullage/admin.hpp"
#include "ullage/consumer.hpp"
#include "ullage/metrics.hpp"
#include "ullage/producer.hpp"
#include "ullage/reader.hpp"
#include "ullage/testing.hpp"

#endif
