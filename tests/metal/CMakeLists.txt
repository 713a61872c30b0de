# Stand-ins for Metal and the Objective-C runtime.
