# Written by `kvtrack calibrate`. Name this file under `imager: calibration:` in the site file.
imager: {machine: sha256-7a375b23b3e64285, files: sha256-4333d880d7e2f1bf, path: sha256-49c599df0f3c0ad3}
flex:
  clockwise:
    u_mm: [0.0792, -0.4677, -0.2298, 0.1301, 0.0072, -0.0004, 0.0004]
    v_mm: [-0.0008, -0.2011, -0.2384, 0.0001, -0.0005, -0.0028, 0.0016]
  anticlockwise:
    u_mm: [-0.0772, -0.4666, -0.2295, 0.1302, 0.0055, 0.0007, -0.0004]
    v_mm: [-0.0008, -0.2015, -0.2379, 0.0, 0.0003, -0.0029, 0.0016]
flex_checks:
- {name: Frames with the ball found (%), measured: 100.0, limit: 80.0, at_least: true}
- {name: 'Largest gap in the angles, clockwise (°)', measured: 2.182, limit: 30.0}
- {name: 'Largest flex, clockwise (mm)', measured: 0.752, limit: 3.0}
- {name: 'RMS residual, clockwise (mm)', measured: 0.002, limit: 0.2}
- {name: 'Largest gap in the angles, anticlockwise (°)', measured: 2.182, limit: 30.0}
- {name: 'Largest flex, anticlockwise (mm)', measured: 0.651, limit: 3.0}
- {name: 'RMS residual, anticlockwise (mm)', measured: 0.003, limit: 0.2}
