// Results that are one buffer, always or for some inputs, are each copied out, and it is freed once.
// RUN: for entry in twice reshaped chosen; do hopt run %s --entry $entry --verify || exit 1; done

func.func @twice(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %y = arith.addf %x, %x : tensor<4xf32>
  %empty = tensor.empty() : tensor<4xf32>
  %z = linalg.exp ins(%y : tensor<4xf32>) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  return %z, %y, %z : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

func.func @reshaped(%x: tensor<2x3xf32>) -> (tensor<2x3xf32>, tensor<6xf32>) {
  %empty = tensor.empty() : tensor<2x3xf32>
  %y = linalg.exp ins(%x : tensor<2x3xf32>) outs(%empty : tensor<2x3xf32>) -> tensor<2x3xf32>
  %flat = tensor.collapse_shape %y [[0, 1]] : tensor<2x3xf32> into tensor<6xf32>
  return %y, %flat : tensor<2x3xf32>, tensor<6xf32>
}

func.func @chosen(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %empty = tensor.empty() : tensor<4xf32>
  %y = linalg.exp ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %z = linalg.abs ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %first = tensor.extract %x[%c0] : tensor<4xf32>
  %is_positive = arith.cmpf ogt, %first, %zero : f32
  %either = arith.select %is_positive, %y, %z : tensor<4xf32>
  return %y, %z, %either : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}
