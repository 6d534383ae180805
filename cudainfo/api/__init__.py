"""What `import cudainfo` offers. The commands go through it too, and import only the parts that they use."""
