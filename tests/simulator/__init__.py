"""Two simulated H100s behind the real `cuda.bindings` and the real cuDNN.

`activation` switches the simulator on, and `control` is what tests steer it with. `driver`,
`cudnn_graph` and `cudnn_classic` answer the C calls from the state in `machine`. Work runs at
once, on host memory; the order that streams would have imposed is checked, not imitated.
"""
