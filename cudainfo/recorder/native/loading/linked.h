#pragma once
#include "../nccl/nccl.h"

void redirect_imports(void);  // Of the objects that have been loaded since its last call.
