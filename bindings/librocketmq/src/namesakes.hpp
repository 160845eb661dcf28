// The offset files of broadcast consumers that have one group and instance name on one host.
//
// Nothing tells a consumer which of them was its own. So whichever it takes must be no further than any other.

#pragma once

#include <string>

#include "files.hpp"

namespace dropin {

// While this lives, no other consumer of the name starts.
class Namesakes {
public:
    // `folder` ends in a slash.
    explicit Namesakes(std::string folder);

    // Returns the path of a file that no consumer is using. It may not exist yet, unless `fills_new` is set and others do.
    std::string claim(bool fills_new) const;

private:
    std::string folder_;
    files::Lock turn_;
};

}  // namespace dropin
