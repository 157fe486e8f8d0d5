# SPDX-License-Identifier: MIT
# Builds the tests of both APIs into one program, as a CUDA project's own Makefile would.

NVCC ?= nvcc
OUTPUT ?= .
FLAGS := -O1 -arch=sm_80 -Xcompiler -Wall,-Wextra -Werror all-warnings -MMD -MP
SOURCES := $(wildcard *.cu *.cpp *.c)
OBJECTS := $(addprefix $(OUTPUT)/,$(addsuffix .o,$(SOURCES)))

$(OUTPUT)/api: $(OBJECTS)
	$(NVCC) $^ -o $@ -lcudart -lcuda -lpthread

$(OUTPUT)/per_thread.cu.o: FLAGS += --default-stream per-thread

# COMPILER names a file whose change makes all the objects stale.
$(OUTPUT)/%.o: % $(COMPILER)
	$(NVCC) $(FLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
