#pragma once

// A layer for the OpenCL loader is layer.cpp and one other file of this folder, built as a shared library.

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>

/// The functions of the driver below the layer.
extern const cl_icd_dispatch* driver;

/// Sets the functions that the layer stands in for.
void intercept(cl_icd_dispatch& layer);
