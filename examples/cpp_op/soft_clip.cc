// y = x / sqrt(1 + x^2) and its gradient, with float16 and float32 kernels only.
#include <cmath>

#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"

using namespace tensorflow;

REGISTER_OP("SoftClip")
    .Attr("T: {half, float}")
    .Input("x: T")
    .Output("y: T")
    .SetShapeFn(shape_inference::UnchangedShape);

REGISTER_OP("SoftClipGrad")
    .Attr("T: {half, float}")
    .Input("x: T")
    .Input("dy: T")
    .Output("dx: T")
    .SetShapeFn(shape_inference::UnchangedShape);

template <typename T, bool kGradient>
class SoftClipKernel : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Tensor& x = context->input(0);
    const Tensor& factor = context->input(kGradient ? 1 : 0);
    OP_REQUIRES(context, x.shape() == factor.shape(), absl::InvalidArgumentError("x and dy differ in shape"));
    Tensor* result = nullptr;
    OP_REQUIRES_OK(context, context->allocate_output(0, x.shape(), &result));
    for (int64_t i = 0; i < x.NumElements(); ++i) {
      const float value = static_cast<float>(x.flat<T>()(i));
      const float scale = std::pow(1 + value * value, kGradient ? -1.5f : -0.5f);
      result->flat<T>()(i) = static_cast<T>(static_cast<float>(factor.flat<T>()(i)) * scale);
    }
  }
};

#define REGISTER(T)                                                                                              \
  REGISTER_KERNEL_BUILDER(Name("SoftClip").Device(DEVICE_CPU).TypeConstraint<T>("T"), SoftClipKernel<T, false>); \
  REGISTER_KERNEL_BUILDER(Name("SoftClipGrad").Device(DEVICE_CPU).TypeConstraint<T>("T"), SoftClipKernel<T, true>);

REGISTER(Eigen::half)
REGISTER(float)
